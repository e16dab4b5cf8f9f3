"""The optimizers' update ops. Each rule is written once, and gives a dense and a sparse op for each kind of variable.

A rule takes the values of the variable and its slots, then the op's other inputs, and returns their new values.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.context import runtime, using
from rillet._src.core.errors import invalid
from rillet._src.core.op import Op
from rillet._src.core.specs import Array, Spec, merge_shapes
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.ops import arithmetic, casting, logic, references, transcendental, variables

State: TypeAlias = tuple[Tensor, ...]

_TYPES = {"indices": "Tindices", "global_step": "int64"}
_OPTIONS: dict[str, Any] = {"stateful": True, "differentiable": False, "ignores": ("use_locking",), "T": dtypes.NUMBERS}


class _Update:
    """An op's function. It shows `inputs` as its parameters, which is where `Op` reads their names."""

    def __init__(self, rule: Callable[..., State], slots: int, inputs: Sequence[str]) -> None:
        self.rule, self.slots, self.inputs = rule, slots, inputs
        self.__name__, self.__doc__, self.__kwdefaults__ = rule.__name__, rule.__doc__, rule.__kwdefaults__ or {}
        self.__annotations__ = rule.__annotations__
        self.__code__ = SimpleNamespace(
            co_varnames=(*inputs, *self.__kwdefaults__),
            co_argcount=len(inputs),
            co_kwonlyargcount=len(self.__kwdefaults__),
        )

    def _split(self, values: Sequence[Any]) -> tuple[dict[str, Any], str]:
        """The inputs after the variables by name, and which of them is the gradient."""
        named = dict(zip(self.inputs[self.slots :], values[self.slots :]))
        return named, "grad" if "grad" in named else "delta"

    def check(self, *specs: Spec, **_: Any) -> None:
        named, gradient = self._split(specs)
        for name, spec in named.items():
            if name != gradient:
                spec.with_rank(int(name == "indices"), f"`{name}`")

    def __call__(self, *values: Any, **attributes: Any) -> None:
        named, gradient = self._split(values)
        handles = values[: self.slots]
        if "indices" in named:
            with using(runtime()):
                return self._update_rows(handles, named.pop("indices"), named, attributes)
        old = [variables.read(handle, dtype=named[gradient].dtype) for handle in handles]
        for name, value in zip(self.inputs, old):
            merge_shapes(value.spec.shape, named[gradient].spec.shape, f"the shapes of `{name}` and `{gradient}`")
        self.check(*(x.spec for x in values))
        for handle, new in zip(handles, self.rule(*old, *named.values(), **attributes), strict=True):
            variables.assign(handle, new)

    def _update_rows(self, handles: Sequence[Array], indices: Array, named: Any, attributes: dict[str, Any]) -> None:
        grad = named["grad"]
        cells = [variables.cell_of(handle, grad.dtype) for handle in handles]
        with cells[0].lock:  # That of the variable stands for its slots too.
            shape = cells[0].read().shape
            for name, cell in zip(self.inputs, cells):
                merge_shapes(cell.read().shape, shape, f"the shapes of `{name}` and `var`")
            if not shape or grad.shape != (len(indices), *shape[1:]):
                raise invalid(
                    f"`grad` has shape {list(grad.shape)}, but {len(indices)} rows of {list(shape)} are updated."
                )
            variables.check_scatter(cells[0].read(), indices, grad)
            remaining = np.arange(len(indices))
            while remaining.size:  # A row that is named several times is updated that often, in order.
                rows, first = np.unique(indices[remaining], return_index=True)
                arrays = [*(cell.read()[rows] for cell in cells), *(named | {"grad": grad[remaining[first]]}).values()]
                updated: Any = self.rule(*[EagerTensor(x, dtypes.of_numpy(x.dtype)) for x in arrays], **attributes)
                for cell, new in zip(cells, updated, strict=True):
                    with cell.lock:
                        cell.writable()[rows] = new.array
                remaining = np.delete(remaining, first)


def update_distinct_rows(op: Op, state: Sequence[Any], indices: Tensor, **arguments: Any) -> list[Any]:
    """A sparse op on variables, for indices that do not repeat. Unlike the op, this becomes native code."""
    update: Any = op.function
    inputs = [arguments.pop(name) for name in update.inputs[update.slots :] if name != "indices"]
    rows = update.rule(*(variable.sparse_read(indices) for variable in state), *inputs, **arguments)
    return [variables.scatter_update(variable.handle, indices, new) for variable, new in zip(state, rows, strict=True)]


def _declare(name: str, update: _Update, has_twin: bool) -> None:
    is_sparse = "indices" in update.inputs
    types = ["resource"] * update.slots + [_TYPES.get(input, "T") for input in update.inputs[update.slots :]]
    options = _OPTIONS | ({"Tindices": dtypes.INDICES} if is_sparse else {"composite": True})
    op = Op(f"Resource{name}", f"{', '.join(types)} ->", update, shape=update.check, **options)
    if has_twin:
        references.twin(name, op)


def _optimizer(
    name: str, slots: int, indices_after: str | None = None, has_twins: bool = True
) -> Callable[[Callable[..., State]], Callable[..., State]]:
    """Declares the ops of a rule that updates `slots` variables. A sparse one exists if it has a place for indices."""

    def declare(rule: Callable[..., State]) -> Callable[..., State]:
        inputs = inspect.getargs(rule.__code__).args[: rule.__code__.co_argcount]
        _declare(f"Apply{name}", _Update(rule, slots, inputs), has_twins)
        if indices_after:
            inputs = ["grad" if input == "delta" else input for input in inputs]
            inputs.insert(inputs.index(indices_after) + 1, "indices")
            _declare(f"SparseApply{name}", _Update(rule, slots, inputs), has_twins)
        return rule

    return declare


def _toward(average: Tensor, value: Tensor, decay: Tensor) -> Tensor:
    """The next step of a moving average."""
    return average + (value - average) * (1 - decay)


def _shrunk(value: Tensor, amount: Tensor) -> Tensor:
    """`value`, moved toward zero by `amount` but not past it."""
    return arithmetic.sign(value) * arithmetic.maximum(abs(value) - arithmetic.maximum(amount, 0), 0)


@_optimizer("GradientDescent", 1)
def _gradient_descent(var: Tensor, alpha: Tensor, delta: Tensor) -> State:
    return (var - alpha * delta,)


@_optimizer("ProximalGradientDescent", 1, "grad")
def _proximal_gradient_descent(var: Tensor, alpha: Tensor, l1: Tensor, l2: Tensor, delta: Tensor) -> State:
    return (_shrunk(var - alpha * delta, alpha * l1) / (1 + alpha * l2),)


@_optimizer("Momentum", 2, "grad")
def _momentum(
    var: Tensor, accum: Tensor, lr: Tensor, grad: Tensor, momentum: Tensor, *, use_nesterov: bool = False
) -> State:
    accum = accum * momentum + grad
    return var - (grad * lr + accum * momentum * lr if use_nesterov else accum * lr), accum


@_optimizer("KerasMomentum", 2, "grad", has_twins=False)
def _keras_momentum(
    var: Tensor, accum: Tensor, lr: Tensor, grad: Tensor, momentum: Tensor, *, use_nesterov: bool = False
) -> State:
    accum = accum * momentum - grad * lr
    return var + (accum * momentum - grad * lr if use_nesterov else accum), accum


@_optimizer("Adagrad", 2, "grad")
def _adagrad(var: Tensor, accum: Tensor, lr: Tensor, grad: Tensor, *, update_slots: bool = True) -> State:
    accum = accum + grad * grad if update_slots else accum
    return var - grad * lr / arithmetic.sqrt(accum), accum


@_optimizer("AdagradV2", 2, "grad")
def _adagrad_v2(
    var: Tensor, accum: Tensor, lr: Tensor, epsilon: Tensor, grad: Tensor, *, update_slots: bool = True
) -> State:
    accum = accum + grad * grad if update_slots else accum
    return var - grad * lr / (arithmetic.sqrt(accum) + epsilon), accum


@_optimizer("ProximalAdagrad", 2, "grad")
def _proximal_adagrad(var: Tensor, accum: Tensor, lr: Tensor, l1: Tensor, l2: Tensor, grad: Tensor) -> State:
    accum = accum + grad * grad
    return *_proximal_gradient_descent(var, lr / arithmetic.sqrt(accum), l1, l2, grad), accum


@_optimizer("AdagradDA", 3, "grad")
def _adagrad_dual_averaging(
    var: Tensor, gradient_accumulator: Tensor, gradient_squared_accumulator: Tensor, grad: Tensor,
    lr: Tensor, l1: Tensor, l2: Tensor, global_step: Tensor,
) -> State:  # fmt: skip
    total, squares = gradient_accumulator + grad, gradient_squared_accumulator + grad * grad
    step = casting.cast(global_step, var.dtype)
    return -lr * _shrunk(total, l1 * step) / (l2 * step * lr + arithmetic.sqrt(squares)), total, squares


@_optimizer("Adadelta", 3, "grad")
def _adadelta(
    var: Tensor, accum: Tensor, accum_update: Tensor, lr: Tensor, rho: Tensor, epsilon: Tensor, grad: Tensor
) -> State:
    accum = accum * rho + grad * grad * (1 - rho)
    update = arithmetic.sqrt(accum_update + epsilon) / arithmetic.sqrt(accum + epsilon) * grad
    return var - update * lr, accum, accum_update * rho + update * update * (1 - rho)


@_optimizer("RMSProp", 3, "grad")
def _rms_prop(
    var: Tensor, ms: Tensor, mom: Tensor, lr: Tensor, rho: Tensor, momentum: Tensor, epsilon: Tensor, grad: Tensor
) -> State:
    ms = _toward(ms, grad * grad, rho)
    mom = mom * momentum + grad * lr / arithmetic.sqrt(ms + epsilon)
    return var - mom, ms, mom


@_optimizer("CenteredRMSProp", 4, "grad")
def _centered_rms_prop(
    var: Tensor, mg: Tensor, ms: Tensor, mom: Tensor,
    lr: Tensor, rho: Tensor, momentum: Tensor, epsilon: Tensor, grad: Tensor,
) -> State:  # fmt: skip
    mg, ms = _toward(mg, grad, rho), _toward(ms, grad * grad, rho)
    mom = mom * momentum + grad * lr / arithmetic.sqrt(ms - mg * mg + epsilon)
    return var - mom, mg, ms, mom


def _corrected_rate(lr: Tensor, beta1_power: Tensor, beta2_power: Tensor) -> Tensor:
    return lr * arithmetic.sqrt(1 - beta2_power) / (1 - beta1_power)


@_optimizer("Adam", 3)
def _adam(
    var: Tensor, m: Tensor, v: Tensor, beta1_power: Tensor, beta2_power: Tensor,
    lr: Tensor, beta1: Tensor, beta2: Tensor, epsilon: Tensor, grad: Tensor, *, use_nesterov: bool = False,
) -> State:  # fmt: skip
    m, v = _toward(m, grad, beta1), _toward(v, grad * grad, beta2)
    direction = grad * (1 - beta1) + beta1 * m if use_nesterov else m
    return var - direction * _corrected_rate(lr, beta1_power, beta2_power) / (arithmetic.sqrt(v) + epsilon), m, v


@_optimizer("AdamWithAmsgrad", 4, has_twins=False)
def _amsgrad(
    var: Tensor, m: Tensor, v: Tensor, vhat: Tensor, beta1_power: Tensor, beta2_power: Tensor,
    lr: Tensor, beta1: Tensor, beta2: Tensor, epsilon: Tensor, grad: Tensor,
) -> State:  # fmt: skip
    m, v = _toward(m, grad, beta1), _toward(v, grad * grad, beta2)
    vhat = arithmetic.maximum(vhat, v)
    return var - m * _corrected_rate(lr, beta1_power, beta2_power) / (arithmetic.sqrt(vhat) + epsilon), m, v, vhat


@_optimizer("AdaMax", 3)
def _adamax(
    var: Tensor, m: Tensor, v: Tensor, beta1_power: Tensor,
    lr: Tensor, beta1: Tensor, beta2: Tensor, epsilon: Tensor, grad: Tensor,
) -> State:  # fmt: skip
    m, v = _toward(m, grad, beta1), arithmetic.maximum(beta2 * v, abs(grad))
    return var - lr / (1 - beta1_power) * (m / (v + epsilon)), m, v


@_optimizer("FtrlV2", 3, "grad")
def _ftrl_v2(
    var: Tensor, accum: Tensor, linear: Tensor, grad: Tensor, lr: Tensor, l1: Tensor, l2: Tensor,
    l2_shrinkage: Tensor, lr_power: Tensor, *, multiply_linear_by_lr: bool = False,
) -> State:  # fmt: skip
    new_accum = accum + grad * grad
    old_scale, scale = accum**-lr_power, new_accum**-lr_power
    grad = grad + 2 * l2_shrinkage * var
    if multiply_linear_by_lr:
        linear = linear + (grad * lr - (scale - old_scale) * var)
        l1, quadratic = l1 * lr, scale + 2 * l2 * lr
    else:
        linear = linear + (grad - (scale - old_scale) / lr * var)
        quadratic = scale / lr + 2 * l2
    return logic.select(abs(linear) > l1, -_shrunk(linear, l1) / quadratic, 0), new_accum, linear


@_optimizer("Ftrl", 3, "grad")
def _ftrl(
    var: Tensor, accum: Tensor, linear: Tensor, grad: Tensor, lr: Tensor, l1: Tensor, l2: Tensor,
    lr_power: Tensor, *, multiply_linear_by_lr: bool = False,
) -> State:  # fmt: skip
    return _ftrl_v2(var, accum, linear, grad, lr, l1, l2, 0 * l2, lr_power, multiply_linear_by_lr=multiply_linear_by_lr)


@_optimizer("AddSign", 2)
def _add_sign(
    var: Tensor, m: Tensor, lr: Tensor, alpha: Tensor, sign_decay: Tensor, beta: Tensor, grad: Tensor
) -> State:
    m = m * beta + grad * (1 - beta)
    return var - lr * (alpha + sign_decay * arithmetic.sign(grad) * arithmetic.sign(m)) * grad, m


@_optimizer("PowerSign", 2)
def _power_sign(
    var: Tensor, m: Tensor, lr: Tensor, logbase: Tensor, sign_decay: Tensor, beta: Tensor, grad: Tensor
) -> State:
    m = m * beta + grad * (1 - beta)
    return var - lr * transcendental.exp(logbase * sign_decay * arithmetic.sign(grad) * arithmetic.sign(m)) * grad, m
