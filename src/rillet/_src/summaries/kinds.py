"""Scalars, histograms, images, sound and text, each as the tensor that its TensorBoard plugin reads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.codecs import protos, wav
from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.errors import invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import UNKNOWN, Array
from rillet._src.core.tensor import Tensor
from rillet._src.ops import casting, image_colors, image_files, shaping
from rillet._src.summaries.writers import summary_scope, write

# For audio, a message with the encoding set to WAV. For graphs, the version of their format.
_CONTENTS = {"audio": b"\x10\x0b", "graph_run_metadata_graph": b"1"}


def metadata(plugin: str, description: str | None = None) -> bytes:
    data = {"plugin_name": plugin, "content": _CONTENTS.get(plugin, b"")}
    return protos.SummaryMetadata(plugin_data=data, summary_description=description).SerializeToString()


def _write(plugin: str, name: str, tensor: Callable[[], Any], step: Any, description: str | None) -> Tensor:
    with summary_scope(name, plugin) as (tag, _):
        return write(tag, tensor, step, metadata(plugin, description))


def as_scalar(data: Any) -> Tensor:
    tensor = convert_to_tensor(data)
    if tensor.shape.rank:
        raise ValueError(f"A scalar is required, but the data has shape {tensor.shape}.")
    return casting.cast(tensor if tensor.shape.rank == 0 else shaping.ensure_shape(tensor, []), dtypes.float32)


def scalar(name: str, data: Any, step: Any = None, description: str | None = None) -> Tensor:
    """Records a number."""
    return _write("scalars", name, lambda: as_scalar(data), step, description)


@kernel("_HistogramBuckets", "T, int64 -> float64", shape=lambda *_: (UNKNOWN, 3), differentiable=False)
def histogram_buckets(data: Array, buckets: Array) -> Array:
    """Each bucket's edges and count. Values that are not finite are left out."""
    values, count = data.astype(np.float64).ravel(), max(0, int(buckets))
    values = values[np.isfinite(values)]
    if not (values.size and count):
        return np.zeros((count, 3))
    low, high = values.min(), values.max()
    numbers = (values - low) / ((high - low) / count) if high > low else np.full(len(values), count)
    edges = np.linspace(low, high, count + 1)
    counts = np.bincount(np.clip(numbers.astype(np.int64), 0, count - 1), minlength=count)
    return np.stack([edges[:-1], edges[1:], counts], 1)


def histogram(name: str, data: Any, step: Any = None, buckets: Any = None, description: str | None = None) -> Tensor:
    """Records how values spread over `buckets` equal ranges, by default 30."""
    count = 30 if buckets is None else buckets
    return _write(
        "histograms", name, lambda: histogram_buckets(data, casting.cast(count, dtypes.int64)), step, description
    )


@kernel("_ImageFiles", "uint8, int32 -> string", shape=lambda *_: (UNKNOWN,), differentiable=False)
def _image_files(images: Array, most: Array) -> Array:
    if images.ndim != 4 or not 1 <= images.shape[3] <= 4 or most < 0:
        raise invalid(f"cannot take {most} images of 1 to 4 channels from a tensor of shape {list(images.shape)}.")
    encoded = image_files.encode_png.function(images[: int(most)])
    return np.array([b"%d" % images.shape[2], b"%d" % images.shape[1], *encoded], object)


def image_files_of(data: Any, max_outputs: Any) -> Tensor:
    """The width, the height, and a PNG file for each of the first images."""
    data = convert_to_tensor(data)
    data.shape.with_rank(4)
    return _image_files(image_colors.convert_image_dtype(data, dtypes.uint8, saturate=True), max_outputs)


def image(name: str, data: Any, step: Any = None, max_outputs: Any = 3, description: str | None = None) -> Tensor:
    """Records images of shape `[count, height, width, channels]`. Floats are clipped to the range from 0 to 1."""
    return _write("images", name, lambda: image_files_of(data, max_outputs), step, description)


@kernel("_AudioFiles", "float32, int32, int32 -> string", shape=lambda *_: (UNKNOWN, 2), differentiable=False)
def _audio_files(clips: Array, rate: Array, most: Array) -> Array:
    if clips.ndim != 3:
        raise invalid(f"sound must have shape [count, frames, channels], but has shape {list(clips.shape)}.")
    return np.array([[wav.encode(clip, int(rate)), b""] for clip in clips[: int(most)]], object).reshape(-1, 2)


def audio(
    name: str,
    data: Any,
    sample_rate: Any,
    step: Any = None,
    max_outputs: Any = 3,
    encoding: str | None = None,
    description: str | None = None,
) -> Tensor:
    """Records clips of shape `[count, frames, channels]`, with values from -1 to 1."""
    if encoding not in (None, "wav"):
        raise ValueError(f"`encoding` must be 'wav', but is {encoding!r}.")
    return _write("audio", name, lambda: _audio_files(data, sample_rate, max_outputs), step, description)


def text(name: str, data: Any, step: Any = None, description: str | None = None) -> Tensor:
    """Records strings, which TensorBoard shows as Markdown."""
    return _write("text", name, lambda: convert_to_tensor(data, dtypes.string), step, description)
