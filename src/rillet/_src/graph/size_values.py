"""Computes on small integer tensors that hold sizes, some of which are unknown or symbolic.

This is how `reshape(x, [shape(x)[0], -1])` gets a shape, both while tracing and while compiling.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.errors import OpError
from rillet._src.core.kernels import run_checked
from rillet._src.core.op import Op
from rillet._src.core.shapes import NotStaticError
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import UNKNOWN, Array, Spec, larger, product, smaller

MOST_ELEMENTS = 64

_OF_SHAPE: dict[str, Callable[[Spec], Any]] = {
    "Shape": lambda x: list(x.shape),
    "Size": lambda x: product(x.shape),
    "Rank": lambda x: x.rank,
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Maximum": larger,
    "Minimum": smaller,
    "Equal": operator.eq,
    "NotEqual": operator.ne,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
}
# Kernels that work on objects as well as on numbers, each with the inputs that may hold them.
_FIRST, _ALL = slice(0, 1), slice(None)
_ON_OBJECTS = {
    **dict.fromkeys(["Identity", "StopGradient", "Reshape", "ExpandDims", "Squeeze", "Transpose", "ReverseV2"], _FIRST),
    **dict.fromkeys(["StridedSlice", "Slice", "GatherV2", "BroadcastTo", "Tile", "Unpack"], _FIRST),
    "Pack": _ALL,
    "BroadcastGradientArgs": _ALL,
    "ConcatV2": slice(0, -1),
    "SelectV2": slice(1, 3),
    "Fill": slice(1, 2),
}
_TOTALS = {"Sum": np.add, "Prod": np.multiply}
SHAPE_OPS = set(_OF_SHAPE)
SIZE_OPS = {*_OF_SHAPE, *_ARITHMETIC, *_ON_OBJECTS, *_TOTALS, "Cast"}


def is_small(spec: Spec) -> bool:
    dims = spec.dims
    return dims is not None and all(type(size) is int for size in dims) and product(dims) <= MOST_ELEMENTS


def evaluate(op: Op, inputs: Sequence[Spec], attrs: Attrs) -> list[Array] | None:
    """An op's small outputs, as far as its inputs' specs fix them."""
    try:
        if op.name in _OF_SHAPE:
            return [_settled(_OF_SHAPE[op.name](inputs[0]), attrs)]
        values = [spec.value() for spec in inputs]
        if all(v is not None and v.dtype == spec.dtype.numpy for v, spec in zip(values, inputs)):
            return run_checked(op, attrs, [spec.constant() for spec in inputs])
        if op.name in SIZE_OPS and all(s.dtype in dtypes.INDICES or s.dtype.is_bool for s in inputs):
            return [_settled(result, attrs) for result in _on_sizes(op, inputs, attrs)]
    except (NotStaticError, ZeroDivisionError, OverflowError, OpError):
        pass  # If it is an error, the op raises it when it runs.
    return None


def _objects(spec: Spec) -> Array:
    if not is_small(spec):
        raise NotStaticError("Too many sizes.")
    return np.array(spec.sizes(), object).reshape(spec.shape)


def _on_sizes(op: Op, inputs: Sequence[Spec], attrs: Attrs) -> Sequence[Any]:
    if op.name in _ARITHMETIC:
        operands = [_objects(spec) for spec in inputs]
        if attrs.output_dtypes[0].is_bool and any(size is UNKNOWN for sizes in operands for size in sizes.flat):
            raise NotStaticError("An unknown size cannot be compared.")
        return [np.frompyfunc(_ARITHMETIC[op.name], len(operands), 1)(*operands)]
    if op.name == "Cast":
        if attrs["DstT"] not in dtypes.INDICES or attrs["SrcT"] not in dtypes.INDICES:
            raise NotStaticError("Sizes are integers.")
        return [_objects(inputs[0])]
    if op.name in _TOTALS:
        axes = tuple(inputs[1].constant().ravel().tolist())
        return [_TOTALS[op.name].reduce(_objects(inputs[0]), axes, keepdims=attrs["keep_dims"])]
    loose = range(len(inputs))[_ON_OBJECTS[op.name]]
    return op.apply(op.function, [_objects(s) if i in loose else s.constant() for i, s in enumerate(inputs)], attrs)


def _settled(sizes: Any, attrs: Attrs) -> Array:
    """An ordinary array if every size is known, else an object array."""
    array = np.array(sizes, object)
    if all(isinstance(size, int | np.integer | np.bool_) for size in array.flat):
        return array.astype(attrs.output_dtypes[0].numpy)
    if attrs.output_dtypes[0].is_bool:
        raise NotStaticError("Only integers can be partly known.")
    return array
