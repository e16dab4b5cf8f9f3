"""Matrix products, convolutions and their gradients, all as one kind of contraction."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from rillet._src.compiler import partial_sums, values
from rillet._src.compiler.lowering.indexing import Item
from rillet._src.compiler.lowering.reductions import reduced
from rillet._src.compiler.lowering.registry import Operand, lowers
from rillet._src.compiler.symbols import Index, Integer, estimate, text_of
from rillet._src.compiler.values import LARGEST_TRAINED, Assembled, Contracted, Stored, Value, View, is_number
from rillet._src.core.specs import Shape, Spec, ceil_div, larger, product
from rillet._src.ops import windows
from rillet._src.ops.windows import Geometry

_WORTH_SPLITTING = 1 << 16  # Elements read.
_FEW_ROWS = 3
_SMALL_BATCH, _SHALLOWEST_PART = 128, 128
_STAYS_IN_CACHE = 1024  # Steps of a sum.


def contract(
    shape: Shape, extents: Shape, a: Value, b: Value, indices: Callable[[Index, Index], tuple[Index, Index]]
) -> Value:
    """The sum over `extents` of products of elements. `b` must be read without overlap."""
    if a.is_empty or b.is_empty:
        return values.filled(shape, 0, a.dtype)
    if a.dtype.is_floating and not all(is_number(size, 1) for size in extents):
        return Contracted(shape, extents, a, b, indices)
    rank, whole = len(shape), [*shape, *extents]
    left = View(a, whole, lambda index: indices(index[:rank], index[rank:])[0], repeats=True)
    right = View(b, whole, lambda index: indices(index[:rank], index[rank:])[1], repeats=True)
    terms = values.pointwise(whole, a.dtype, partial(values.apply, "Mul"), left, right)
    return reduced(terms, range(rank, len(whole)), "AddV2")


def _over_batch(total: Value) -> Value:
    """A long sum with a small result, such as a filter's gradient, by items or by parts of the batch."""
    if not isinstance(total, Contracted):
        return total
    batch, read = total.extents[0], sum(estimate(operand.count) for operand in total.inputs)
    if type(total.count) is int:
        if read < max(4 * total.count, _WORTH_SPLITTING):
            return total
        by_item = read >= 16 * total.count * estimate(batch) and len(total.extents) > 1
        is_deep = estimate(product(total.extents)) >= 4 * _STAYS_IN_CACHE
    elif len(total.extents) == 1 and batch >= 4 * _STAYS_IN_CACHE and 2 * batch >= total.count:
        by_item, is_deep = False, True
    else:
        return total
    parts = batch if by_item else next((n for n in (8, 2)[not is_deep :] if batch % n == 0), 1)
    return total if is_number(parts, 1) else partial_sums.sum_of_parts(partial_sums.in_parts(total, parts))


def _with_trained(total: Value, weights: Stored, flipped: bool) -> Value:
    """For a small batch, moving weights costs more than using them. So each thread reads the rows that it updates."""
    is_in_main = len(values.current_region.get().path) == 2
    if not (is_in_main and isinstance(total, Contracted) and total.shape[0] <= _SMALL_BATCH):
        return total
    weights.buffer.is_little_used = True
    parts = 2 if weights.count <= LARGEST_TRAINED // 2 else 4
    if flipped or weights.shape[0] % parts or weights.shape[0] < _SHALLOWEST_PART * parts:
        return total
    return partial_sums.sum_of_parts(partial_sums.in_parts(total, parts))


def _is_fixed(value: Value) -> bool:
    """Whether it is the same in every iteration of the loop that is being lowered."""
    region = values.current_region.get()
    if value.origin is not region:
        return not any(outer.conditional for outer in region.path)  # Work for a branch is not hoisted out of it.
    return isinstance(value, View) and _is_fixed(value.inputs[0])


def _product(shape: Shape, a: Value, b: Value, flip_x: bool, flip_y: bool) -> Value:
    def indices(index: Index, summed: Index) -> tuple[Index, Index]:
        *batch, row, column = index
        left, right = (row, *summed)[:: -1 if flip_x else 1], (*summed, column)[:: -1 if flip_y else 1]
        return values.broadcast_index((*batch, *left), a.shape), values.broadcast_index((*batch, *right), b.shape)

    return contract(shape, [a.shape[-2 if flip_x else -1]], a, b, indices)


def _matmul(out: Spec, x: Operand, y: Operand, flip_x: bool, flip_y: bool) -> Value:
    a, b = values.widened(x.native), values.widened(y.native)
    has_few_rows = out.rank == 2 and type(out.shape[0]) is int and out.shape[0] <= _FEW_ROWS
    if isinstance(a, Item) and has_few_rows and _is_fixed(a.inputs[0]) and _is_fixed(b):
        # A recurrent layer's inputs are all multiplied before its loop, which reads the weights once.
        stacked, at = a.inputs
        return Item(_product([stacked.shape[0], *out.shape], stacked, b, flip_x, flip_y), at)
    result = _product(out.shape, a, b, flip_x, flip_y)
    if out.rank == 2 and flip_x and not flip_y:
        result = _over_batch(result)
    elif out.rank == 2 and isinstance(b, Stored) and b.is_trained:
        result = _with_trained(result, b, flip_y)
    return values.converted(result, out.dtype)


lowers("MatMul")(lambda out, a, b, *, transpose_a, transpose_b: _matmul(out, a, b, transpose_a, transpose_b))
lowers("BatchMatMulV2")(lambda out, x, y, *, adj_x, adj_y: _matmul(out, x, y, adj_x, adj_y))


def channels_last(value: Value, geometry: Geometry) -> Value:
    value = values.widened(value)
    return values.transposed(value, [0, *range(2, len(value.shape)), 1]) if geometry.channels_first else value


def as_output(value: Value, geometry: Geometry, out: Spec) -> Value:
    """A channels-last result, in the op's own format and dtype."""
    rank = len(value.shape)
    value = values.transposed(value, [0, rank - 1, *range(1, rank - 1)]) if geometry.channels_first else value
    return values.converted(values.reshaped(value, out.shape), out.dtype)


def spatially_padded(value: Value, before: Shape, after: Shape, filler: Any = 0) -> Value:
    """Layers that pad one value alike share the result."""
    key = values.current_region.get(), filler, *map(text_of, [*before, *after])
    if key not in value.derived:
        paddings = [(0, 0), *zip(before, after), (0, 0)]
        value.derived[key] = values.padded(value, paddings, values.filled((), filler, value.dtype))
    return value.derived[key]


def tap_positions(geometry: Geometry, outputs: Sequence[Integer], taps: Sequence[Integer]) -> list[Integer]:
    """Where a tap of the window at an output position lies in the padded input."""
    return [o * s + t * d for o, s, t, d in zip(outputs, geometry.strides, taps, geometry.dilations)]


class _Convolution(NamedTuple):
    """Channels come in `groups`, each of which maps `depth` inputs to `width` outputs."""

    geometry: Geometry
    groups: int
    depth: int
    width: int

    @staticmethod
    def of(input_shape: Shape, filter_shape: Shape, depthwise: bool, attrs: Any) -> _Convolution:
        *window, depth, width = map(int, filter_shape)
        geometry = windows.geometry(input_shape, window, **attrs)
        groups = depth if depthwise else int(geometry.channels) // depth
        return _Convolution(geometry, groups, 1 if depthwise else depth, width if depthwise else width // groups)

    @property
    def filter_shape(self) -> list[int]:
        return [*self.geometry.window, self.depth, self.groups, self.width]

    def padded_input(self, input: Operand) -> Value:
        geometry = self.geometry
        return spatially_padded(channels_last(input.native, geometry), geometry.before, geometry.after)

    def weights(self, filter: Operand) -> Value:
        value = values.widened(filter.native)
        return value if value.is_empty else values.reshaped(value, self.filter_shape)


def _forward(depthwise: bool, out: Spec, input: Operand, filter: Operand, **attrs: Any) -> Value:
    conv = _Convolution.of(input.spec.shape, filter.spec.shape, depthwise, attrs)
    geometry = conv.geometry

    def indices(index: Index, summed: Index) -> tuple[Index, Index]:
        (n, *outputs, group, o), (*taps, i) = index, summed
        return (n, *tap_positions(geometry, outputs, taps), group * conv.depth + i), (*taps, i, group, o)

    spatial = [geometry.batch, *geometry.output]
    result = contract(
        [*spatial, conv.groups, conv.width],
        [*geometry.window, conv.depth],
        conv.padded_input(input),
        conv.weights(filter),
        indices,
    )
    return as_output(values.reshaped(result, [*spatial, conv.groups * conv.width]), geometry, out)


def _filter_gradient(depthwise: bool, out: Spec, input: Operand, sizes: Operand, grad: Operand, **attrs: Any) -> Value:
    conv = _Convolution.of(input.spec.shape, out.shape, depthwise, attrs)
    geometry = conv.geometry

    def indices(index: Index, summed: Index) -> tuple[Index, Index]:
        (*taps, i, group, o), (n, *outputs) = index, summed
        return (n, *tap_positions(geometry, outputs, taps), group * conv.depth + i), (
            n,
            *outputs,
            group * conv.width + o,
        )

    result = contract(
        conv.filter_shape,
        [geometry.batch, *geometry.output],
        conv.padded_input(input),
        channels_last(grad.native, geometry),
        indices,
    )
    return values.converted(values.reshaped(_over_batch(result), out.shape), out.dtype)


class _Phase(NamedTuple):
    """The input positions `start + stride * q` along one axis, which the same taps reach.

    Position `q` gets the gradient at `q + shift + t * gap` through tap `last_tap - t * tap_step`, for `t` below `taps`.
    """

    start: int
    count: Integer
    taps: int
    last_tap: int
    tap_step: int
    shift: int
    gap: int


def _phases(size: Integer, before: int, window: int, stride: int, dilation: int) -> list[_Phase]:
    phases, common = [], math.gcd(stride, dilation)
    for start in range(stride):
        taps = [tap for tap in range(window) if (start + before - tap * dilation) % stride == 0]
        last = taps[-1] if taps else 0
        shift = (start + before - last * dilation) // stride if taps else 0
        phases.append(
            _Phase(start, ceil_div(size - start, stride), len(taps), last, stride // common, shift, dilation // common)
        )
    return phases


def _input_gradient(depthwise: bool, out: Spec, sizes: Operand, filter: Operand, grad: Operand, **attrs: Any) -> Value:
    """One convolution for each phase of the strides, so that nothing is multiplied by zeros between the outputs."""
    conv = _Convolution.of(out.shape, filter.spec.shape, depthwise, attrs)
    geometry, weights = conv.geometry, conv.weights(filter)
    # Where the padding depends on the size, so would the phases. Then the padding is computed too, and cut off.
    cuts = [0 if type(before) is int else before for before in geometry.before]
    spans = [size + cut for size, cut in zip(geometry.input, cuts)]
    axes = list(
        map(
            _phases,
            spans,
            [b - cut for b, cut in zip(geometry.before, cuts)],
            geometry.window,
            geometry.strides,
            geometry.dilations,
        )
    )
    before = [max(0, *(-phase.shift for phase in phases)) for phases in axes]
    after = [0] * len(axes)
    for axis, phases in enumerate(axes):
        for phase in phases:
            after[axis] = larger(
                after[axis], phase.count + phase.shift + (phase.taps - 1) * phase.gap - geometry.output[axis]
            )
    padded = spatially_padded(channels_last(grad.native, geometry), before, after)

    def part(phases: Sequence[_Phase]) -> Value:
        def indices(index: Index, summed: Index) -> tuple[Index, Index]:
            (n, *positions, group, i), (*steps, o) = index, summed
            reached = [q + p.shift + t * p.gap + pad for p, q, t, pad in zip(phases, positions, steps, before)]
            taps = [p.last_tap - t * p.tap_step for p, t in zip(phases, steps)]
            return (n, *reached, group * conv.width + o), (*taps, i, group, o)

        spatial, taps = [geometry.batch, *(p.count for p in phases)], [p.taps for p in phases]
        if 0 in taps or any(is_number(size, 0) for size in spatial):
            return values.filled([*spatial, conv.groups * conv.depth], 0, padded.dtype)
        result = contract([*spatial, conv.groups, conv.depth], [*taps, conv.width], padded, weights, indices)
        return values.reshaped(result, [*spatial, conv.groups * conv.depth])

    steps = [1, *geometry.strides, 1]
    pieces = [
        values.at_offset(part(phases), [0, *(p.start for p in phases), 0], steps) for phases in itertools.product(*axes)
    ]
    whole = (
        pieces[0].value
        if len(pieces) == 1
        else Assembled([geometry.batch, *spans, conv.groups * conv.depth], padded.dtype, pieces)
    )
    return as_output(unpadded(whole, cuts, geometry), geometry, out)


def unpadded(value: Value, before: Shape, geometry: Geometry) -> Value:
    inner = [(start, 1, size) for start, size in zip(before, geometry.input)]
    return values.sliced(value, [(0, 1, value.shape[0]), *inner, (0, 1, value.shape[-1])])


for _name, _suffix in ("Conv2D", ""), ("Conv3D", "V2"), ("DepthwiseConv2dNative", ""):
    _depthwise = _name.startswith("Depthwise")
    lowers(_name)(partial(_forward, _depthwise))
    lowers(f"{_name}BackpropFilter{_suffix}")(partial(_filter_gradient, _depthwise))
    lowers(f"{_name}BackpropInput{_suffix}")(partial(_input_gradient, _depthwise))
