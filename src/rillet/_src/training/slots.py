"""Slots: the variables that optimizers and averages keep beside another. Either kind of variable may have them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rillet._src.core.lifting import init_scope
from rillet._src.core.tensor import Tensor
from rillet._src.graph import building
from rillet._src.graph.scopes import control_dependencies
from rillet._src.ops import basic, creation, references, shaping
from rillet._src.ops.variable import Variable
from rillet._src.saving.graph_variables import ReferenceVariable
from rillet._src.training.variable_scopes import absolute_names, variable_scope


def base_name(variable: Any) -> str:
    return variable.name.removesuffix(":0")


def first_value(variable: Any) -> Tensor:
    """A variable's value, in a form that the initializer of another may use."""
    return variable.initial_value if isinstance(variable, ReferenceVariable) else variable.initialized_value()


def filled_like(primary: Any, value: float) -> Tensor:
    shape = primary.shape
    if not shape.is_fully_defined():
        shape = shaping.shape(primary if isinstance(primary, Tensor) else first_value(primary))
    return creation.fill(shape, basic.constant(value, primary.dtype.base_dtype))


def create_slot(primary: Any, initial_value: Callable[[], Tensor], name: str) -> Any:
    """A variable named after `primary`, such as `w/Adam`, and then `w/Adam_1`."""
    scope = variable_scope(None, f"{base_name(primary)}/{name}", auxiliary_name_scope=False)
    with init_scope(), scope as opened, absolute_names(), control_dependencies(None):
        if not isinstance(primary, ReferenceVariable):
            return Variable(initial_value, trainable=False, name=opened.name)
        # One update op takes only variables of one kind.
        value = initial_value()
        tensor = references.variable(shape=value.shape, dtype=value.dtype, name=opened.name)
        snapshot: Any = basic.identity(tensor, f"{opened.name}/read")
        slot = ReferenceVariable(tensor, snapshot, trainable=False)
        slot.initial_value, slot.initializer = value, references.assign(tensor, value, name=f"{opened.name}/Assign").op
        building.add_to_collection(building.GraphKeys.GLOBAL_VARIABLES, slot)
        return slot
