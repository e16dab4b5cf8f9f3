"""Sliding windows: where they lie, and how NumPy reads and writes through them. Convolution and pooling share this."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rillet._src.core.errors import invalid
from rillet._src.core.specs import UNKNOWN, Array, Shape, Size, Spec, ceil_div, larger

PADDINGS = ("SAME", "VALID")
ANY_PADDING = (*PADDINGS, "EXPLICIT")
FORMATS_2D = ("NHWC", "NCHW")
FORMATS_3D = ("NDHWC", "NCDHW")


class Geometry(NamedTuple):
    """Output `o` reads input `o * stride + tap * dilation - before`. Each tuple has an entry for each spatial axis."""

    channels_first: bool
    batch: Size
    channels: Size
    input: tuple[Size, ...]
    window: tuple[Size, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[Size, ...]
    after: tuple[Size, ...]
    output: tuple[Size, ...]

    def output_shape(self, channels: Size) -> tuple[Size, ...]:
        """In the op's own data format."""
        return (self.batch, channels, *self.output) if self.channels_first else (self.batch, *self.output, channels)

    def to_channels_last(self, array: Array) -> Array:
        return np.moveaxis(array, 1, -1) if self.channels_first else array

    def from_channels_last(self, array: Array) -> Array:
        return np.moveaxis(array, -1, 1) if self.channels_first else array

    def taps(self) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...]]]:
        """Each position in the window, in row-major order, with the index of what it reads in the padded input."""
        for tap in itertools.product(*map(range, self.window)):
            axes = zip(tap, self.dilations, self.strides, self.output)
            yield tap, (slice(None), *(slice(t * d, t * d + size * stride, stride) for t, d, stride, size in axes))

    def padded(self, array: Array, fill: Any = 0) -> Array:
        """A channels-last input with its padding."""
        if not any(self.before + self.after):
            return array
        result = np.full(self._padded_shape(array), fill, array.dtype)
        result[self._interior] = array
        return result

    def windows(self, array: Array, fill: Any = 0) -> Array:
        """A view `[batch, *output, *window, channels]` of a channels-last input."""
        array = self.padded(array, fill)
        first, *steps, last = array.strides
        outer, inner = ([step * k for step, k in zip(steps, by)] for by in (self.strides, self.dilations))
        shape = (len(array), *self.output, *self.window, array.shape[-1])
        return np.lib.stride_tricks.as_strided(array, shape, (first, *outer, *inner, last), writeable=False)

    def inside(self) -> Array:
        """Which elements of `windows` are not padding."""
        return self.windows(np.ones((1, *self.input, 1), bool), False)

    def scatter(self, part: Callable[[tuple[int, ...]], Array], dtype: Any) -> Array:
        """The adjoint of `windows`: adds `part(tap)`, shaped `[batch, *output, channels]`, where each tap reads."""
        total = np.zeros((self.batch, *self._padded_sizes, self.channels), dtype)
        for tap, index in self.taps():
            total[index] += part(tap)
        return total[self._interior]

    @property
    def _padded_sizes(self) -> list[int]:
        return [sum(sizes) for sizes in zip(self.before, self.input, self.after)]

    def _padded_shape(self, array: Array) -> tuple[int, ...]:
        return (len(array), *self._padded_sizes, array.shape[-1])

    @property
    def _interior(self) -> tuple[slice, ...]:
        return (slice(None), *(slice(start, start + size) for start, size in zip(self.before, self.input)))


def is_channels_first(data_format: str) -> bool:
    return data_format.startswith("NC")


def spatial(values: Sequence[Any], data_format: str, name: str, rank: int, neutral: Any = 1) -> tuple[Any, ...]:
    """The spatial entries of an attribute that has one for each axis. The others must be `neutral`."""
    if len(values) != rank:
        raise invalid(f"`{name}` must have {rank} entries, but is {list(values)}.")
    channel, inner = (values[1], values[2:]) if is_channels_first(data_format) else (values[-1], values[1:-1])
    if values[0] != neutral or channel != neutral:
        raise invalid(f"`{name}` must be {neutral} on the batch and channel axes, but is {list(values)}.")
    return tuple(inner)


def geometry(
    input_shape: Shape,
    window: Shape,
    *,
    strides: Sequence[int],
    padding: str,
    data_format: str,
    dilations: Sequence[int] | None = None,
    explicit_paddings: Sequence[int] = (),
) -> Geometry:
    """Checks an op's raw attributes against its input's shape and its window's spatial sizes, and places the window."""
    rank = len(window) + 2
    if len(input_shape) != rank:
        raise invalid(f"the input must have rank {rank}, but has shape {list(input_shape)}.")
    first = is_channels_first(data_format)
    channels, sizes = (input_shape[1], input_shape[2:]) if first else (input_shape[-1], input_shape[1:-1])
    steps = spatial(strides, data_format, "strides", rank)
    gaps = spatial(dilations or (1,) * rank, data_format, "dilations", rank)
    if any(value < 1 for value in (*steps, *gaps, *window)):
        raise invalid(f"strides {list(steps)}, dilations {list(gaps)} and window {list(window)} must be positive.")
    extents = [(size - 1) * gap + 1 for size, gap in zip(window, gaps)]
    if padding == "EXPLICIT":
        if len(explicit_paddings) != 2 * rank or min(explicit_paddings) < 0:
            raise invalid(f"`explicit_paddings` must be {2 * rank} sizes, but is {list(explicit_paddings)}.")
        pairs = list(zip(explicit_paddings[::2], explicit_paddings[1::2]))
        pads = spatial(pairs, data_format, "explicit_paddings", rank, (0, 0))
    elif explicit_paddings:
        raise invalid(f"`explicit_paddings` must be empty with padding {padding}, but is {list(explicit_paddings)}.")
    else:
        pads = tuple(map(_same_padding, sizes, extents, steps)) if padding == "SAME" else ((0, 0),) * len(window)
    output = []
    for size, extent, step, (before, after) in zip(sizes, extents, steps, pads):
        room = size + (step - 1 if padding == "SAME" else before + after - extent + step)
        if room < 0:
            raise invalid(f"a window that spans {extents} does not fit in an input of shape {list(input_shape)}.")
        output.append(room // step)
    before, after = zip(*pads)
    return Geometry(
        first, input_shape[0], channels, tuple(sizes), tuple(window), steps, gaps, before, after, tuple(output)
    )


def _same_padding(size: Size, extent: Size, stride: int) -> tuple[Size, Size]:
    if stride == 1 or (type(extent) is int and extent == 1):
        total = extent - 1
    else:
        total = (ceil_div(size, stride) - 1) * stride + extent - size
        if type(extent) is not int or extent < stride:
            total = larger(total, 0)
    return total // 2, total - total // 2


def attributes(
    strides: Any, padding: str, data_format: str, dilations: Any = None, explicit_paddings: Any = None
) -> dict[str, Any]:
    """Keywords for `geometry` or for an op, without those that are not given."""
    optional = {"dilations": dilations, "explicit_paddings": explicit_paddings}
    given = {name: value for name, value in optional.items() if value}
    return {"strides": strides, "padding": padding, "data_format": data_format, **given}


def shape_from(sizes: Spec, rank: int, name: str) -> Shape:
    """The shape that an input holds. If even its length is unknown, that is taken to be `rank`."""
    (length,) = sizes.with_rank(1, f"`{name}`")
    return [UNKNOWN] * rank if length is UNKNOWN else sizes.sizes()


def per_axis(value: Any, count: int, channels_first: bool, name: str) -> tuple[int, ...]:
    """An attribute for every axis, from a public argument: one size, one for each spatial axis, or the whole."""
    sizes = (1,) if value is None else tuple(value) if np.iterable(value) else (value,)
    if len(sizes) == count + 2:
        return sizes
    if len(sizes) not in (1, count):
        raise ValueError(f"`{name}` must have 1, {count} or {count + 2} entries, but is {value}.")
    sizes *= count // len(sizes)
    return (1, 1, *sizes) if channels_first else (1, *sizes, 1)


def with_height(sizes: Sequence[Any], channels_first: bool, height: Any = 1) -> tuple[Any, ...]:
    """A 1-D op's attribute, for the 2-D op that does its work on images one pixel high."""
    return (*sizes[: 1 + channels_first], height, *sizes[1 + channels_first :])


def padding_attributes(padding: Any) -> dict[str, Any]:
    """The attributes for a public `padding`: a name, or a pair of sizes for each axis."""
    if isinstance(padding, str | bytes):
        return {"padding": padding}
    if not np.iterable(padding) or not all(np.shape(pair) == (2,) for pair in padding):
        raise ValueError(f"`padding` must be 'SAME', 'VALID' or a pair of sizes for each axis, but is {padding!r}.")
    return {"padding": "EXPLICIT", "explicit_paddings": tuple(size for pair in padding for size in pair)}


def starts_with_channels(data_format: str | None) -> bool:
    """Whether a public `data_format` puts the channels before the spatial axes."""
    if data_format not in (None, "NWC", "NCW", *FORMATS_2D, *FORMATS_3D):
        raise ValueError(f"`data_format` must be like 'NHWC' or 'NCHW', but is {data_format!r}.")
    return data_format is not None and is_channels_first(data_format)
