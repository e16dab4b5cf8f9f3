"""Moving averages of variables and tensors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.context import executing_eagerly
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.lifting import outermost
from rillet._src.core.names import name_scope
from rillet._src.core.tensor import Reference, Tensor
from rillet._src.graph import building
from rillet._src.graph.building import GraphKeys
from rillet._src.graph.scopes import group, home_graph
from rillet._src.ops import arithmetic, basic, casting
from rillet._src.training import slots
from rillet._src.training.variable_scopes import get_variable_scope


class ExponentialMovingAverage:
    """Keeps `average -= (1 - decay) * (average - value)`. With `num_updates`, the decay starts lower.

    A variable's average starts at its value. A tensor's starts at zero, which `zero_debias` corrects for.
    """

    def __init__(
        self, decay: Any, num_updates: Any = None, zero_debias: bool = False, name: str = "ExponentialMovingAverage"
    ) -> None:
        self._decay, self._num_updates, self._zero_debias, self.name = decay, num_updates, zero_debias, name
        self._averages: dict[Reference, Any] = {}
        self._biased: dict[Reference, tuple[Any, Any]] = {}

    def apply(self, var_list: Iterable[Any] | None = None) -> Any:
        """Updates the averages of these, by default of all trainable variables. In a graph, returns that op."""
        values = building.trainable_variables() if var_list is None else list(var_list)
        for value in values:
            if not value.dtype.base_dtype.is_floating:
                raise TypeError(f"Only floats can be averaged, but got {value!r}.")
            if value.ref() not in self._averages:
                self._create(value)
        with name_scope(self.name) as scope:
            decay = casting.cast(self._decay, dtypes.float32)
            if self._num_updates is not None:
                count = casting.cast(self._num_updates, dtypes.float32)
                decay = arithmetic.minimum(decay, (1 + count) / (10 + count))
            return group([self._update(value, casting.cast(1 - decay, value.dtype)) for value in values], name=scope)

    def _create(self, value: Any) -> None:
        if not isinstance(value, Tensor):
            self._averages[value.ref()] = slots.create_slot(value, lambda: slots.first_value(value), self.name)
            if not outermost().eager:
                home_graph().add_to_collection(GraphKeys.MOVING_AVERAGE_VARIABLES, value)
            return
        if executing_eagerly():
            raise TypeError("Outside of a graph, only variables can be averaged.")
        average = self._averages[value.ref()] = slots.create_slot(value, lambda: slots.filled_like(value, 0), self.name)
        if self._zero_debias:
            biased = slots.create_slot(average, lambda: slots.filled_like(value, 0), "biased")
            self._biased[value.ref()] = (
                biased,
                slots.create_slot(average, lambda: basic.constant(0, value.dtype), "local_step"),
            )

    def _update(self, value: Any, weight: Tensor) -> Any:
        average = self._averages[value.ref()]
        if value.ref() not in self._biased:
            return building.assign_sub(average, (average - convert_to_tensor(value)) * weight)
        biased, step = self._biased[value.ref()]
        return average.assign(biased.assign_sub((biased - value) * weight) / (1 - (1 - weight) ** step.assign_add(1)))

    def average(self, var: Any) -> Any:
        """The variable that holds the average of `var`, or `None`."""
        return self._averages.get(var.ref())

    def average_name(self, var: Any) -> str:
        """The name that the average of `var` has, or would have."""
        if var.ref() in self._averages:
            return slots.base_name(self.average(var))
        return get_variable_scope().within(f"{slots.base_name(var)}/{self.name}")

    def variables_to_restore(self, moving_avg_variables: Iterable[Any] | None = None) -> dict[str, Any]:
        """A `var_list` for a `Saver` that loads the averages into the variables themselves."""
        if moving_avg_variables is None:
            moving_avg_variables = building.trainable_variables() + building.moving_average_variables()
        names = {self.average_name(variable): variable for variable in moving_avg_variables}
        averaged = set(map(id, names.values()))
        others = [variable for variable in building.global_variables() if id(variable) not in averaged]
        return {slots.base_name(variable): variable for variable in others} | names
