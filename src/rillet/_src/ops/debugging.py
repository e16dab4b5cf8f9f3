"""Ops that check values as a program runs."""

from __future__ import annotations

from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.elementwise import same_shape
from rillet._src.core.errors import invalid
from rillet._src.core.op import composite, kernel
from rillet._src.core.specs import Array, Spec, product
from rillet._src.core.tensor import Tensor
from rillet._src.ops import basic, logic, reductions


def _summary(array: Array, most: int) -> str:
    items = array.ravel()[: None if most < 0 else most]
    words = [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in items]
    return f"[{' '.join(words)}{'...' * (items.size < array.size)}]"


@kernel("Assert", "bool, *T ->", stateful=True, differentiable=False)
def assert_op(condition: Array, data: list[Array], *, summarize: int = 3) -> None:
    if not condition:
        raise invalid(f"assertion failed: {' '.join(_summary(array, summarize) for array in data)}")


@assert_op.shape
def _assert_shape(condition: Spec, data: list[Spec], *, summarize: int) -> None:
    if product(condition.shape) != 1:
        raise invalid(f"the condition must be a scalar, but has shape {list(condition.shape)}.")


def Assert(condition: Any, data: Any, summarize: int | None = None, name: str | None = None) -> Any:
    """Raises `InvalidArgumentError` if the condition is false, showing `summarize` elements of each of `data`."""
    return assert_op(condition, [convert_to_tensor(item) for item in data], summarize=summarize, name=name)


@composite("CheckNumerics", "T -> T", T=dtypes.FLOATS, shape=same_shape, stateful=True)
def check_numerics(tensor: Tensor, *, message: str) -> Tensor:
    """The same value. Raises `InvalidArgumentError`, with this message, if it holds NaN or infinity."""
    assert_op(~reductions.reduce_any(logic.is_nan(tensor)), [f"{message} : Tensor had NaN values"])
    assert_op(~reductions.reduce_any(logic.is_inf(tensor)), [f"{message} : Tensor had Inf values"])
    return basic.identity_op(tensor)


_check_numerics_v2 = composite("CheckNumericsV2", "T -> T", T=dtypes.FLOATS, shape=same_shape, stateful=True)(
    check_numerics.function
)


@check_numerics.gradient
@_check_numerics_v2.gradient
def _check_numerics_gradient(grad: Tensor, output: Tensor, tensor: Tensor, *, message: str) -> Tensor:
    return check_numerics(grad, message=f"In the gradient: {message}")


def assert_all_finite(x: Any, message: str, name: str | None = None) -> Tensor:
    """`check_numerics`, under another name."""
    return check_numerics(x, message=message, name=name)


@composite("PreventGradient", "T -> T", shape=lambda input, *, message: input)
def prevent_gradient(input: Tensor, *, message: str = "") -> Tensor:
    """The same value. Asking for its gradient is an error."""
    return basic.identity_op(input)


@prevent_gradient.gradient
def _prevented_gradient(grad: Tensor, output: Tensor, input: Tensor, *, message: str) -> Tensor:
    raise LookupError(f"The gradient of this tensor is disabled: {message}")


def _pass_through(input: Tensor) -> Tensor:
    """The same value."""
    return basic.identity_op(input)


# Hints to TensorFlow's own optimizer and debugger.
guarantee_const = composite("GuaranteeConst", "T -> T")(_pass_through)
composite("Snapshot", "T -> T")(_pass_through)
composite("DebugGradientIdentity", "T -> T")(_pass_through)
