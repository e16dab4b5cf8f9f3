"""The base class of TensorFlow 1's optimizers. Its underscored methods are those that subclasses have always used."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from rillet._src.autodiff.graphs import gradients
from rillet._src.autodiff.tape import GradientTape
from rillet._src.core import nest
from rillet._src.core.context import executing_eagerly
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.lifting import init_scope, inside_function, outermost
from rillet._src.core.names import name_scope
from rillet._src.core.tensor import Reference
from rillet._src.core.trackable import Trackable
from rillet._src.graph import building
from rillet._src.graph.building import GraphKeys
from rillet._src.graph.scopes import control_dependencies, group, home_graph
from rillet._src.ops import searching, segments, shaping
from rillet._src.ops.indexed_slices import IndexedSlices
from rillet._src.ops.variable import Variable
from rillet._src.training import slots


def _unwrapped(variable: Any) -> Any:
    """One of Keras's variables holds the real one as its `value`."""
    return variable.value if isinstance(getattr(variable, "value", None), Variable) else variable


class Optimizer(Trackable):
    """Computes gradients and applies them, eagerly, in a traced function or in a graph."""

    GATE_NONE, GATE_OP, GATE_GRAPH = range(3)

    def __init__(self, use_locking: bool, name: str) -> None:
        if not name:
            raise ValueError("An optimizer needs a name.")
        self._use_locking, self._name = use_locking, name
        self._slots: dict[str, dict[Reference, Any]] = {}
        self._non_slot_dict: dict[tuple[str, Any], Variable] = {}

    def get_name(self) -> str:
        return self._name

    def minimize(
        self, loss: Any, global_step: Any = None, var_list: Any = None, gate_gradients: int = GATE_OP,
        aggregation_method: Any = None, colocate_gradients_with_ops: bool = False, name: str | None = None,
        grad_loss: Any = None,
    ) -> Any:  # fmt: skip
        """`compute_gradients`, then `apply_gradients`."""
        pairs = self.compute_gradients(
            loss, var_list=var_list, gate_gradients=gate_gradients, aggregation_method=aggregation_method,
            colocate_gradients_with_ops=colocate_gradients_with_ops, grad_loss=grad_loss,
        )  # fmt: skip
        return self.apply_gradients(pairs, global_step=global_step, name=name)

    def compute_gradients(
        self, loss: Any, var_list: Any = None, gate_gradients: int = GATE_OP, aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False, grad_loss: Any = None,
    ) -> list[tuple[Any, Any]]:  # fmt: skip
        """Pairs of a gradient and a variable, by default for all trainable ones. Eagerly, `loss` is a function."""
        if callable(loss):
            with GradientTape() as tape:
                tape.watch([] if var_list is None else var_list)
                value = loss()
            variables = nest.flatten(tape.watched_variables() if var_list is None else var_list)
            return list(zip(tape.gradient(value, variables, grad_loss), variables))
        if executing_eagerly():
            raise RuntimeError("Outside of a graph, `loss` must be a function of no arguments.")
        if gate_gradients not in (self.GATE_NONE, self.GATE_OP, self.GATE_GRAPH):
            raise ValueError(f"`gate_gradients` must be GATE_NONE, GATE_OP or GATE_GRAPH, but is {gate_gradients!r}.")
        if not (loss.dtype.is_floating or loss.dtype.is_complex):
            raise ValueError(f"The loss must be a float, but is {loss!r}.")
        variables = building.trainable_variables() if var_list is None else nest.flatten(var_list)
        if not variables:
            raise ValueError("There are no variables to optimize.")
        return list(zip(gradients(loss, variables, grad_loss), variables))

    def apply_gradients(
        self, grads_and_vars: Iterable[tuple[Any, Any]], global_step: Any = None, name: str | None = None,
        skip_gradients_aggregation: bool = False,
    ) -> Any:  # fmt: skip
        """Updates each variable that has a gradient, then adds 1 to `global_step`. In a graph, returns that op."""
        given = list(grads_and_vars)
        pairs = [(grad, _unwrapped(variable)) for grad, variable in given if grad is not None]
        if not pairs:
            raise ValueError(f"No gradients provided for any variable: {[variable.name for _, variable in given]}.")
        for _, variable in pairs:
            if not hasattr(variable, "initializer"):
                raise TypeError(f"Only variables can be updated, but got {variable!r}.")
        with init_scope():
            self._create_slots([variable for _, variable in pairs])
        with name_scope(name, self._name) as scope:
            self._prepare()
            done = self._finish([self._update(*pair) for pair in pairs], scope if global_step is None else "update")
            if global_step is not None:
                with control_dependencies([done]):
                    done = group(building.assign_add(global_step, 1), name=scope)
        if not executing_eagerly() and not inside_function():
            home_graph().add_to_collection(GraphKeys.TRAIN_OP, done)
        return done

    def _update(self, grad: Any, variable: Any) -> Any:
        is_resource = isinstance(variable, Variable)
        constraint = variable.constraint if is_resource else None
        if not isinstance(grad, IndexedSlices):
            apply = self._resource_apply_dense if is_resource else self._apply_dense
            done = apply(convert_to_tensor(grad, variable.dtype), variable)
        elif constraint is not None:
            raise RuntimeError(f"{variable.name!r} has a constraint, so its gradient cannot be sparse.")
        else:
            values, indices = convert_to_tensor(grad.values, variable.dtype), convert_to_tensor(grad.indices)
            done = self._resource_apply_sparse_duplicate_indices(values, variable, indices)
        if constraint is None:
            return done
        with control_dependencies([done]):
            return variable.assign(constraint(variable), read_value=False)

    def _create_slots(self, var_list: list[Any]) -> None:
        """Makes whichever of the optimizer's variables do not exist yet."""

    def _prepare(self) -> None:
        """Runs before the updates of a step."""

    def _apply_dense(self, grad: Any, var: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not say how to apply a gradient.")

    def _apply_sparse(self, grad: IndexedSlices, var: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not say how to apply a sparse gradient.")

    def _resource_apply_dense(self, grad: Any, handle: Any) -> Any:
        return self._apply_dense(grad, handle)

    def _resource_apply_sparse(self, grad: Any, handle: Any, indices: Any) -> Any:
        return self._apply_sparse(IndexedSlices(grad, indices, shaping.shape(handle)), handle)

    def _resource_apply_sparse_duplicate_indices(self, grad: Any, handle: Any, indices: Any) -> Any:
        rows, places = searching.unique(indices)
        return self._resource_apply_sparse(
            segments.unsorted_segment_sum(grad, places, shaping.size(rows)), handle, rows
        )

    def _finish(self, update_ops: list[Any], name_scope: str) -> Any:
        return group(update_ops, name=name_scope)

    def _call_if_callable(self, param: Any) -> Any:
        return param() if callable(param) else param

    def get_slot(self, var: Any, name: str) -> Any:
        """The variable that the optimizer keeps under `name` for `var`, or `None`."""
        return self._slots.get(name, {}).get(var.ref())

    def get_slot_names(self) -> list[str]:
        return sorted(self._slots)

    def variables(self) -> list[Any]:
        """The optimizer's own variables in the current graph, in the order of their names."""
        context = outermost()
        found = [slot for named in self._slots.values() for slot in named.values()] + [*self._non_slot_dict.values()]
        own = [each for each in found if getattr(getattr(each, "handle", each), "graph", context) is context]
        return sorted(own, key=lambda variable: variable.name)

    def _slot(self, var: Any, initial_value: Callable[[], Any], slot_name: str, op_name: str) -> Any:
        named = self._slots.setdefault(slot_name, {})
        if var.ref() not in named:
            named[var.ref()] = slots.create_slot(var, initial_value, op_name)
            self._resume_restores()
        return named[var.ref()]

    def _get_or_make_slot(self, var: Any, val: Any, slot_name: str, op_name: str) -> Any:
        return self._slot(var, lambda: convert_to_tensor(val), slot_name, op_name)

    def _get_or_make_slot_with_initializer(
        self, var: Any, initializer: Any, shape: Any, dtype: Any, slot_name: str, op_name: str
    ) -> Any:
        return self._slot(var, lambda: initializer(shape, dtype), slot_name, op_name)

    def _zeros_slot(self, var: Any, slot_name: str, op_name: str) -> Any:
        return self._slot(var, lambda: slots.filled_like(var, 0), slot_name, op_name)

    def _create_non_slot_variable(self, initial_value: Any, name: str, colocate_with: Any = None) -> Variable:
        key = name, outermost()
        if key not in self._non_slot_dict:
            self._non_slot_dict[key] = Variable(initial_value, trainable=False, name=name)
            self._track_trackable(self._non_slot_dict[key], name, overwrite=True)
        return self._non_slot_dict[key]

    def _get_non_slot_variable(self, name: str, graph: Any = None) -> Any:
        return self._non_slot_dict.get((name, outermost()))
