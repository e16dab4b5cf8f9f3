"""How each family of core ops acts on many rows at once.

A rule takes the op, the number of rows, the flat inputs and the attributes. Inputs that differ between rows are `Rows`.
It gives the outputs stacked along a new first axis, or raises `NoRuleError`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.elementwise import Elementwise, Formula
from rillet._src.core.op import Op
from rillet._src.core.specs import Spec
from rillet._src.core.tensor import SpecTensor, Tensor
from rillet._src.ops import basic, casting, creation, gathering, joining, logic, products, reductions, shaping

Rule = Callable[..., Any]
SAMPLERS = frozenset(["RandomUniform", "RandomStandardNormal", "TruncatedNormal", "RandomUniformInt"])
_RULES: dict[str, Rule] = {}


class NoRuleError(Exception):
    """The op has to run row by row."""


class Rows(SpecTensor):
    """Looks like one row of `stacked`, and stands for them all."""

    __slots__ = ("stacked",)
    __hash__ = object.__hash__

    def __init__(self, stacked: Tensor, row: Spec) -> None:
        stacked.set_shape([None] + row.static_shape)
        dims = stacked.spec.dims
        super().__init__(Spec(row.dtype, None if dims is None else dims[1:]))
        self.stacked = stacked


def rule_for(op: Op) -> Rule | None:
    return _RULES.get(op.name, _elementwise if isinstance(op, Elementwise | Formula) else None)


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _shared(*tensors: Tensor) -> None:
    if any(isinstance(tensor, Rows) for tensor in tensors):
        raise NoRuleError


def _prepend(first: Any, vector: Tensor) -> Tensor:
    _shared(vector)
    return joining.concat([shaping.reshape(casting.cast(first, vector.dtype), [1]), shaping.reshape(vector, [-1])], 0)


def spread(x: Tensor, count: Any) -> Tensor:
    """All rows, stacked, whether they differ or not."""
    return x.stacked if isinstance(x, Rows) else shaping.broadcast_to(x, _prepend(count, shaping.shape(x)))


def _aligned(x: Tensor, rank: int) -> Tensor:
    """`x` in a form that broadcasts against the stacked rows of this rank."""
    if not isinstance(x, Rows):
        return x
    stacked = x.stacked
    for _ in range(rank - len(x.shape)):
        stacked = shaping.expand_dims(stacked, 1)
    return stacked


def _moved(axis: Any) -> Any:
    """Where the axes of a row are in the stack."""
    if not isinstance(axis, Tensor):
        return axis + (axis >= 0)
    _shared(axis)
    return basic.constant(_moved(basic.static_value(axis)), axis.dtype)


def _to_front(x: Tensor, axis: int) -> Tensor:
    return shaping.transpose(x, [axis, *(other for other in range(len(x.shape)) if other != axis)])


@_rule("Identity", "StopGradient", "Cast", "Bitcast", "SelectV2", "Equal", "NotEqual", "Relu", "NextAfter")
@_rule("Complex", "Real", "Imag", "Angle", "ComplexAbs", "Conj", "Polygamma", "Zeta", "Igamma", "Igammac", "Betainc")
def _elementwise(op: Op, count: Any, *inputs: Tensor, **attrs: Any) -> Tensor:
    if attrs.get("incompatible_shape_error") is False:
        raise NoRuleError
    rank = max(len(x.shape) for x in inputs)
    return op(*[_aligned(x, rank) for x in inputs], **attrs)


@_rule("Softmax", "LogSoftmax", "Cholesky", "MatrixInverse", "MatrixSolve", "MatrixTriangularSolve", "Qr", "Svd", "Lu")
@_rule("SelfAdjointEigV2", "MatrixDeterminant", "LogMatrixDeterminant")
def _on_last_axes(op: Op, count: Any, *inputs: Tensor, **attrs: Any) -> Any:
    if len({len(x.shape) for x in inputs}) > 1 or False in (attrs.get("compute_uv"), attrs.get("compute_v")):
        raise NoRuleError
    return op(*[spread(x, count) for x in inputs], **attrs)


@_rule("TopKV2")
def _top_k(op: Op, count: Any, x: Rows, k: Tensor, **attrs: Any) -> Any:
    _shared(k)
    return op(x.stacked, k, **attrs)


@_rule("IdentityN")
def _identities(op: Op, count: Any, *inputs: Tensor) -> list[Tensor]:
    return [spread(x, count) for x in inputs]


@_rule("Assert")
def _assert(op: Op, count: Any, *inputs: Tensor, **attrs: Any) -> None:
    condition, *data = [getattr(x, "stacked", x) for x in inputs]
    op(reductions.reduce_all(condition), data, **attrs)


@_rule(*SAMPLERS)
def _sample(op: Op, count: Any, shape: Tensor, *bounds: Tensor, **attrs: Any) -> Tensor:
    _shared(*bounds)
    return op(_prepend(count, shape), *bounds, **attrs)


@_rule("Shape", "Size", "Rank")
def _measure(op: Op, count: Any, x: Rows, out_type: Any = dtypes.int32) -> Tensor:
    """These alone give a result that all rows share."""
    if x.shape.is_fully_defined():
        sizes = basic.constant(x.shape.as_list(), out_type)
    else:
        sizes = shaping.shape(x.stacked, out_type)[1:]
    return sizes if op.name == "Shape" else reductions.reduce_prod(sizes) if op.name == "Size" else shaping.size(sizes)


@_rule("Sum", "Prod", "Max", "Min", "All", "Any", "ArgMax", "ArgMin", "Cumsum", "Cumprod", "CumulativeLogsumexp")
@_rule("ExpandDims", "ReverseV2")
def _along_axes(op: Op, count: Any, x: Rows, axis: Tensor, **attrs: Any) -> Tensor:
    axis = _moved(axis)
    return op(x.stacked, axis, **attrs)


@_rule("Reshape")
def _reshape(op: Op, count: Any, x: Rows, shape: Tensor) -> Tensor:
    shape = _prepend(count, shape)
    return op(x.stacked, shape)


@_rule("Squeeze")
def _squeeze(op: Op, count: Any, x: Rows, squeeze_dims: tuple[int, ...]) -> Tensor:
    if not squeeze_dims and not x.shape.is_fully_defined():
        raise NoRuleError
    axes = [_moved(axis) for axis in squeeze_dims or [i for i, size in enumerate(x.shape) if size == 1]]
    return op(x.stacked, squeeze_dims=axes) if axes else x.stacked


@_rule("Transpose")
def _transpose(op: Op, count: Any, x: Rows, perm: Tensor) -> Tensor:
    perm = _prepend(0, _moved(perm))
    return op(x.stacked, perm)


@_rule("BroadcastTo", "Fill")
def _broadcast(op: Op, count: Any, *inputs: Tensor) -> Tensor:
    x, shape = inputs[:: -1 if op.name == "Fill" else 1]
    sizes = _prepend(count, shape)
    if sizes.shape[0] is None:
        raise NoRuleError
    return shaping.broadcast_to(_aligned(x, sizes.shape[0] - 1), sizes)


@_rule("Tile")
def _tile(op: Op, count: Any, x: Rows, multiples: Tensor) -> Tensor:
    multiples = _prepend(1, multiples)
    return op(x.stacked, multiples)


@_rule("ConcatV2")
def _concat(op: Op, count: Any, *inputs: Tensor) -> Tensor:
    return op([spread(x, count) for x in inputs[:-1]], _moved(inputs[-1]))


@_rule("Pack")
def _pack(op: Op, count: Any, *inputs: Tensor, axis: int) -> Tensor:
    return op([spread(x, count) for x in inputs], axis=_moved(axis))


@_rule("Unpack")
def _unpack(op: Op, count: Any, x: Rows, num: int, axis: int) -> list[Tensor]:
    return op(x.stacked, num=num, axis=_moved(axis))


@_rule("Pad", "PadV2", "MirrorPad")
def _pad(op: Op, count: Any, x: Rows, paddings: Tensor, *value: Tensor, **attrs: Any) -> Tensor:
    _shared(paddings, *value)
    return op(x.stacked, joining.concat([creation.zeros([1, 2], paddings.dtype), paddings], 0), *value, **attrs)


@_rule("Slice")
def _slice(op: Op, count: Any, x: Rows, begin: Tensor, size: Tensor) -> Tensor:
    bounds = _prepend(0, begin), _prepend(-1, size)
    return op(x.stacked, *bounds)


def _whole_first_axis(bounds: tuple[Tensor, ...], masks: dict[str, int]) -> tuple[list[Tensor], dict[str, int]]:
    moved = {name: mask << 1 | (name in ("begin_mask", "end_mask")) for name, mask in masks.items()}
    return [_prepend(first, vector) for first, vector in zip((0, 0, 1), bounds)], moved


def _row_index(begin: Rows, masks: dict[str, int], length: Any) -> Tensor:
    """For `x[i]`, where `i` differs between rows: each `i`, counted from the start."""
    if begin.shape != [1] or masks["shrink_axis_mask"] != 1:
        raise NoRuleError
    index = casting.cast(begin.stacked[:, 0], dtypes.int32)
    return logic.select(index < 0, index + casting.cast(length, dtypes.int32), index)


@_rule("StridedSlice")
def _strided_slice(op: Op, count: Any, x: Any, *bounds: Any, **masks: int) -> Tensor:
    if isinstance(bounds[0], Rows):
        index = _row_index(bounds[0], masks, _sizes(x)[0])
        return gathering.gather(x.stacked, index, batch_dims=1) if isinstance(x, Rows) else gathering.gather(x, index)
    vectors, masks = _whole_first_axis(bounds, masks)
    return op(x.stacked, *vectors, **masks)


@_rule("StridedSliceGrad")
def _strided_slice_gradient(op: Op, count: Any, shape: Tensor, *inputs: Any, **masks: int) -> Tensor:
    if isinstance(inputs[0], Rows):
        sizes, rank = _prepend(count, shape), len(inputs[-1].shape) + 2
        index = shaping.reshape(_row_index(inputs[0], masks, shape[0]), [-1] + [1] * (rank - 1))
        chosen = logic.equal(index, creation.positions(casting.cast(shape[0], dtypes.int32), 1, rank))
        grads = shaping.expand_dims(spread(inputs[-1], count), 1)
        return shaping.broadcast_to(logic.select(chosen, grads, creation.zeros([], grads.dtype)), sizes)
    vectors, masks = _whole_first_axis(inputs[:-1], masks)
    return op(_prepend(count, shape), *vectors, inputs[-1].stacked, **masks)


def _sizes(x: Tensor) -> list[Any]:
    return shaping.sizes(x.stacked)[1:] if isinstance(x, Rows) else shaping.sizes(x)


@_rule("GatherV2")
def _gather(op: Op, count: Any, params: Tensor, indices: Tensor, axis: Tensor, batch_dims: int) -> Tensor:
    _shared(axis)
    position = int(basic.static_value(axis)) % len(params.shape)
    batch_dims += len(indices.shape) * (batch_dims < 0)
    if not batch_dims and not isinstance(indices, Rows):
        return op(spread(params, count), indices, position + 1)
    if not batch_dims and not isinstance(params, Rows):
        return _to_front(op(params, spread(indices, count), position), position)
    return op(spread(params, count), spread(indices, count), position + 1, batch_dims=batch_dims + 1)


@_rule("GatherNd")
def _gather_nd(op: Op, count: Any, params: Tensor, indices: Tensor, **attrs: Any) -> Tensor:
    stacked = spread(indices, count)
    if not isinstance(params, Rows):
        return op(params, stacked, **attrs)
    numbers = creation.positions(count, 0, len(stacked.shape), stacked.dtype)
    numbers = shaping.broadcast_to(numbers, [*shaping.sizes(stacked)[:-1], 1])
    return op(params.stacked, joining.concat([numbers, stacked], -1), **attrs)


@_rule("UnsortedSegmentSum", "UnsortedSegmentProd", "UnsortedSegmentMax", "UnsortedSegmentMin")
def _segments(op: Op, count: Any, data: Tensor, ids: Tensor, segments: Tensor) -> Tensor:
    _shared(segments)
    stacked, segments = casting.cast(spread(ids, count), dtypes.int32), casting.cast(segments, dtypes.int32)
    # Each row gets segments of its own. An id that is too large must stay an error.
    own = stacked + creation.positions(count, 0, len(stacked.shape)) * segments
    own = logic.select(stacked < 0, -1, logic.select(stacked < segments, own, count * segments))
    result = op(spread(data, count), own, count * segments)
    return shaping.reshape(result, [count, segments, *_sizes(data)[len(ids.shape) :]])


def _flipped(matrices: Tensor) -> Tensor:
    return shaping.transpose(matrices, [0, 2, 1] if len(matrices.shape) == 3 else [1, 0])


@_rule("MatMul")
def _matmul(op: Op, count: Any, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Tensor:
    if (
        a.shape[int(not transpose_a)] == 1 == b.shape[int(transpose_b)]
    ):  # An outer product, as in per-example gradients.
        x, y = _aligned(a, 2), _aligned(b, 2)
        return (_flipped(x) if transpose_a else x) * (_flipped(y) if transpose_b else y)
    if not isinstance(b, Rows):  # One large product is quicker than many small ones.
        left = _flipped(spread(a, count)) if transpose_a else spread(a, count)
        _, height, depth = shaping.sizes(left)
        product = op(shaping.reshape(left, [count * height, depth]), b, transpose_b=transpose_b)
        return shaping.reshape(product, [count, height, _sizes(b)[not transpose_b]])
    return products.matmul(_aligned(a, 2), b.stacked, transpose_a=transpose_a, transpose_b=transpose_b)


_RULES["BatchMatMulV2"] = _elementwise


# For each op on images, which inputs have a batch axis. "s" is the shape of one that has.
_BATCHED = {
    **dict.fromkeys(["Conv2D", "Conv3D", "DepthwiseConv2dNative"], "b-"),
    **dict.fromkeys(["Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput"], "s-b"),
    **dict.fromkeys(["MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D"], "b"),
    **dict.fromkeys(["MaxPoolGrad", "MaxPool3DGrad", "MaxPoolGradGrad", "MaxPool3DGradGrad"], "bbb"),
    **dict.fromkeys(["AvgPoolGrad", "AvgPool3DGrad"], "sb"),
}


@_rule(*_BATCHED)
def _on_images(op: Op, count: Any, *inputs: Tensor, **attrs: Any) -> Tensor:
    """The rows join the batch."""
    roles, merged = _BATCHED[op.name], []
    _shared(*(x for x, role in zip(inputs, roles) if role != "b"))
    batch = _sizes(inputs[roles.index("b")])[0]
    for x, role in zip(inputs, roles):
        if role == "s" and x.shape[0] != len(inputs[-1].shape):
            raise NoRuleError
        if role == "b":
            x = shaping.reshape(spread(x, count), [count * batch, *_sizes(x)[1:]])
        merged.append(_prepend(count * batch, x[1:]) if role == "s" else x)
    result = op(*merged, **attrs)
    return shaping.reshape(result, [count, batch, *shaping.sizes(result)[1:]])
