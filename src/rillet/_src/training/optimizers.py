"""TensorFlow 1's optimizers. Each names an update op of `ops.training`, its slots and its hyperparameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.op import REGISTRY
from rillet._src.core.tensor import Tensor
from rillet._src.graph import building
from rillet._src.graph.scopes import control_dependencies, group
from rillet._src.ops import casting, segments, shaping, training
from rillet._src.ops.variable import Variable
from rillet._src.training import slots
from rillet._src.training.optimizer import Optimizer


class _OpOptimizer(Optimizer):
    """A hyperparameter is a number, a tensor, a variable or a function, in the attribute `_<name>`."""

    _rule: str  # The op is `Apply<rule>`, or its resource or sparse form.
    _first_values: dict[str, Any]  # Of the slots, in the order in which the op takes them.
    _inputs: dict[str, str]  # For each of the op's other inputs, the hyperparameter.

    def _configure(self, use_locking: bool, name: str, first_values: dict[str, Any], **hyperparameters: Any) -> None:
        Optimizer.__init__(self, use_locking, name)
        self._first_values = first_values
        self._attributes: dict[str, Any] = {}
        self._op_names: dict[str, str | None] = {}
        vars(self).update({f"_{key}": value for key, value in hyperparameters.items()})

    def _create_slots(self, var_list: list[Any]) -> None:
        for var in var_list:
            for name, value in self._first_values.items():
                self._filled_slot(var, name, value)

    def _filled_slot(self, var: Any, name: str, value: Any) -> None:
        self._slot(var, lambda: slots.filled_like(var, value), name, self._op_names.get(name) or self._name)

    def _prepare(self) -> None:
        self._values = {key: self._call_if_callable(getattr(self, f"_{name}")) for key, name in self._inputs.items()}
        self._tensors: dict[Any, dict[str, Tensor]] = {}

    def _hyperparameters(self, var: Any) -> dict[str, Tensor]:
        dtype = var.dtype.base_dtype
        if dtype not in self._tensors:
            values = self._values.items()
            self._tensors[dtype] = {
                key: casting.cast(convert_to_tensor(x, dtype_hint=dtype), dtype) for key, x in values
            }
        return self._tensors[dtype]

    def _run(self, form: str, var: Any, **inputs: Any) -> Any:
        state = [var, *(self.get_slot(var, name) for name in self._first_values)]
        is_resource = isinstance(var, Variable)
        op = REGISTRY[f"{'Resource' * is_resource}{form}{self._rule}"]
        if is_resource and "indices" in inputs:
            return group(
                training.update_distinct_rows(op, state, **self._hyperparameters(var), **inputs, **self._attributes)
            )
        handles = [each.handle if is_resource else each._as_graph_element() for each in state]
        return op(*handles, **self._hyperparameters(var), **inputs, **self._attributes)

    def _apply_dense(self, grad: Any, var: Any) -> Any:
        return self._run("Apply", var, **{"delta" if self._rule.endswith("Descent") else "grad": grad})

    def _resource_apply_sparse(self, grad: Any, handle: Any, indices: Any) -> Any:
        return self._run("SparseApply", handle, grad=grad, indices=indices)


def _check_signs(positive: Sequence[str] = (), **values: Any) -> None:
    for name, value in values.items():
        if isinstance(value, int | float) and (value < 0 or (value == 0 and name in positive)):
            raise ValueError(f"`{name}` must be {'positive' if name in positive else '0 or more'}, but is {value}.")


class GradientDescentOptimizer(_OpOptimizer):
    """Steps against the gradient."""

    _rule, _inputs = "GradientDescent", {"alpha": "learning_rate"}

    def __init__(self, learning_rate: Any, use_locking: bool = False, name: str = "GradientDescent") -> None:
        self._configure(use_locking, name, {}, learning_rate=learning_rate)

    def _resource_apply_sparse_duplicate_indices(self, grad: Any, handle: Any, indices: Any) -> Any:
        return building.scatter_add(handle, indices, grad * -self._hyperparameters(handle)["alpha"])


class ProximalGradientDescentOptimizer(_OpOptimizer):
    """Steps against the gradient, then shrinks the result by the L1 and L2 penalties."""

    _rule, _inputs = "ProximalGradientDescent", {"alpha": "learning_rate", "l1": "l1", "l2": "l2"}

    def __init__(
        self, learning_rate: Any, l1_regularization_strength: Any = 0.0, l2_regularization_strength: Any = 0.0,
        use_locking: bool = False, name: str = "ProximalGradientDescent",
    ) -> None:  # fmt: skip
        l1, l2 = l1_regularization_strength, l2_regularization_strength
        self._configure(use_locking, name, {}, learning_rate=learning_rate, l1=l1, l2=l2)


class MomentumOptimizer(_OpOptimizer):
    """Steps along a decaying sum of gradients."""

    _rule, _inputs = "Momentum", {"lr": "learning_rate", "momentum": "momentum"}

    def __init__(
        self, learning_rate: Any, momentum: Any, use_locking: bool = False, name: str = "Momentum",
        use_nesterov: bool = False,
    ) -> None:  # fmt: skip
        self._configure(use_locking, name, {"momentum": 0}, learning_rate=learning_rate, momentum=momentum)
        self._attributes = {"use_nesterov": use_nesterov}


class AdagradOptimizer(_OpOptimizer):
    """Divides each step by the root of the sum of all squared gradients."""

    _rule, _inputs = "Adagrad", {"lr": "learning_rate"}

    def __init__(
        self, learning_rate: Any, initial_accumulator_value: float = 0.1, use_locking: bool = False,
        name: str = "Adagrad",
    ) -> None:  # fmt: skip
        _check_signs(["initial_accumulator_value"], initial_accumulator_value=initial_accumulator_value)
        self._configure(use_locking, name, {"accumulator": initial_accumulator_value}, learning_rate=learning_rate)


class ProximalAdagradOptimizer(AdagradOptimizer):
    """Adagrad with L1 and L2 penalties."""

    _rule, _inputs = "ProximalAdagrad", {"lr": "learning_rate", "l1": "l1", "l2": "l2"}

    def __init__(
        self, learning_rate: Any, initial_accumulator_value: float = 0.1, l1_regularization_strength: Any = 0.0,
        l2_regularization_strength: Any = 0.0, use_locking: bool = False, name: str = "ProximalAdagrad",
    ) -> None:  # fmt: skip
        super().__init__(learning_rate, initial_accumulator_value, use_locking, name)
        self._l1, self._l2 = l1_regularization_strength, l2_regularization_strength


class AdagradDAOptimizer(_OpOptimizer):
    """Adagrad with dual averaging, for sparse linear models."""

    _rule, _inputs = "AdagradDA", {"lr": "learning_rate", "l1": "l1", "l2": "l2"}

    def __init__(
        self, learning_rate: Any, global_step: Any, initial_gradient_squared_accumulator_value: float = 0.1,
        l1_regularization_strength: Any = 0.0, l2_regularization_strength: Any = 0.0, use_locking: bool = False,
        name: str = "AdagradDA",
    ) -> None:  # fmt: skip
        first, label = initial_gradient_squared_accumulator_value, "initial_gradient_squared_accumulator_value"
        _check_signs([label], **{label: first})
        state = {"gradient_accumulator": 0, "gradient_squared_accumulator": first}
        l1, l2 = l1_regularization_strength, l2_regularization_strength
        self._configure(use_locking, name, state, learning_rate=learning_rate, l1=l1, l2=l2)
        self._global_step = global_step

    def _hyperparameters(self, var: Any) -> dict[str, Tensor]:
        return super()._hyperparameters(var) | {"global_step": casting.cast(self._global_step, "int64") + 1}


class AdadeltaOptimizer(_OpOptimizer):
    """Scales each step by the ratio of moving averages of squared steps and squared gradients."""

    _rule, _inputs = "Adadelta", {"lr": "lr", "rho": "rho", "epsilon": "epsilon"}

    def __init__(
        self, learning_rate: Any = 0.001, rho: Any = 0.95, epsilon: Any = 1e-8, use_locking: bool = False,
        name: str = "Adadelta",
    ) -> None:  # fmt: skip
        self._configure(use_locking, name, {"accum": 0, "accum_update": 0}, lr=learning_rate, rho=rho, epsilon=epsilon)


class RMSPropOptimizer(_OpOptimizer):
    """Divides each step by the root of a moving average of squared gradients, which starts at 1."""

    _inputs = {"lr": "learning_rate", "rho": "decay", "momentum": "momentum", "epsilon": "epsilon"}

    def __init__(
        self, learning_rate: Any, decay: Any = 0.9, momentum: Any = 0.0, epsilon: Any = 1e-10,
        use_locking: bool = False, centered: bool = False, name: str = "RMSProp",
    ) -> None:  # fmt: skip
        self._rule = "CenteredRMSProp" if centered else "RMSProp"
        state = ({"mg": 0} if centered else {}) | {"rms": 1, "momentum": 0}
        self._configure(use_locking, name, state, learning_rate=learning_rate, decay=decay, momentum=momentum)
        self._epsilon = epsilon

    def _create_slots(self, var_list: list[Any]) -> None:
        for var in var_list:  # The order of creation gives the names in a checkpoint.
            self._filled_slot(var, "rms", 1)
            super()._create_slots([var])


class FtrlOptimizer(_OpOptimizer):
    """Follow the regularized leader (McMahan et al., 2013)."""

    _rule = "FtrlV2"
    _inputs = {"lr": "learning_rate", "l1": "l1", "l2": "l2", "l2_shrinkage": "shrinkage", "lr_power": "power"}

    def __init__(
        self, learning_rate: Any, learning_rate_power: Any = -0.5, initial_accumulator_value: float = 0.1,
        l1_regularization_strength: Any = 0.0, l2_regularization_strength: Any = 0.0, use_locking: bool = False,
        name: str = "Ftrl", accum_name: str | None = None, linear_name: str | None = None,
        l2_shrinkage_regularization_strength: Any = 0.0, beta: Any = None,
    ) -> None:  # fmt: skip
        l1, l2, shrinkage = l1_regularization_strength, l2_regularization_strength, l2_shrinkage_regularization_strength
        _check_signs(initial_accumulator_value=initial_accumulator_value, l1_regularization_strength=l1)
        _check_signs(l2_regularization_strength=l2, l2_shrinkage_regularization_strength=shrinkage)
        if learning_rate_power > 0:
            raise ValueError(f"`learning_rate_power` must be 0 or less, but is {learning_rate_power}.")
        state = {"accum": initial_accumulator_value, "linear": 0}
        self._configure(use_locking, name, state, learning_rate=learning_rate, l1=l1, l2=l2, shrinkage=shrinkage)
        self._power, self._beta = learning_rate_power, beta
        self._op_names = {"accum": accum_name, "linear": linear_name}

    def _hyperparameters(self, var: Any) -> dict[str, Tensor]:
        values = super()._hyperparameters(var)
        return values if self._beta is None else values | {"l2": values["l2"] + self._beta / (2 * values["lr"])}


class AdamOptimizer(_OpOptimizer):
    """Adam (Kingma and Ba, 2015). A sparse gradient moves every row, since the averages of the others decay too."""

    _rule, _inputs = "Adam", {"lr": "lr", "beta1": "beta1", "beta2": "beta2", "epsilon": "epsilon"}

    def __init__(
        self, learning_rate: Any = 0.001, beta1: Any = 0.9, beta2: Any = 0.999, epsilon: Any = 1e-8,
        use_locking: bool = False, name: str = "Adam",
    ) -> None:  # fmt: skip
        self._configure(use_locking, name, {"m": 0, "v": 0}, lr=learning_rate, beta1=beta1, beta2=beta2)
        self._epsilon = epsilon

    def _create_slots(self, var_list: list[Any]) -> None:
        for beta in "beta1", "beta2":
            self._create_non_slot_variable(getattr(self, f"_{beta}"), f"{beta}_power")
        super()._create_slots(var_list)

    def _get_beta_accumulators(self) -> tuple[Variable, Variable]:
        return self._get_non_slot_variable("beta1_power"), self._get_non_slot_variable("beta2_power")

    def _prepare(self) -> None:
        super()._prepare()
        self._values |= zip(["beta1_power", "beta2_power"], map(convert_to_tensor, self._get_beta_accumulators()))

    def _resource_apply_sparse_duplicate_indices(self, grad: Any, handle: Any, indices: Any) -> Any:
        return self._apply_dense(segments.unsorted_segment_sum(grad, indices, shaping.shape(handle)[0]), handle)

    def _finish(self, update_ops: list[Any], name_scope: str) -> Any:
        with control_dependencies(update_ops):
            powers = zip(self._get_beta_accumulators(), ["beta1", "beta2"])
            steps = [power.assign(power * self._values[beta], read_value=False) for power, beta in powers]
        return group(update_ops, steps, name=name_scope)
