"""Ops that decode and encode image files. As in TensorFlow, a decoder also takes the other formats."""

from __future__ import annotations

from typing import Any

import numpy as np

from rillet._src.codecs import images as files
from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import InvalidArgumentError, UnimplementedError, invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec
from rillet._src.core.tensor import Tensor, boxed
from rillet._src.ops import image_colors, image_resizing, logic, shaping, strings

_DECODING: dict[str, Any] = {"differentiable": False}
_SAMPLE_TYPES = (dtypes.uint8, dtypes.uint16)
_JPEG: dict[str, Any] = {"ratio": (1, 2, 4, 8), "dct_method": ("", "INTEGER_FAST", "INTEGER_ACCURATE"), **_DECODING}
_CHANNELS = {"JPEG": (1, 3), "PNG": (1, 2, 3, 4), "BMP": (1, 3, 4), "GIF": (3,), "WEBP": (3, 4)}


def _decode(
    contents: Array, channels: int, dtype: DType = dtypes.uint8, first_only: bool = False, **jpeg: Any
) -> Array:
    """An image, or the frames of a format that may have several."""
    data = contents.item()
    name = files.format_of(data)
    if channels and channels not in _CHANNELS[name]:
        raise invalid(f"`channels` must be one of {(0, *_CHANNELS[name])} for a {name} file, but is {channels}.")
    if name == "JPEG":
        pixels = files.decode_jpeg(data, channels, **jpeg)
    elif name == "PNG":
        pixels = files.decode_png(data, channels, deep=dtype is not dtypes.uint8)
    else:
        pixels = files.decode_bmp(data, channels) if name == "BMP" else files.decode_frames(data, channels, first_only)
    if dtype is dtypes.float32:
        return pixels * np.float32(1 / np.iinfo(pixels.dtype).max)
    # Only PNG samples are stretched over the whole range. Those of other formats become the high byte.
    return pixels if pixels.dtype == dtype.numpy else pixels * np.uint16(257 if name == "PNG" else 256)


def _still(pixels: Array) -> Array:
    if pixels.ndim == 4 and len(pixels) != 1:
        raise invalid(f"the file has {len(pixels)} frames. Use `decode_gif` or `decode_image`.")
    return pixels.reshape(pixels.shape[-3:])


def _image_shape(contents: Spec, *, channels: int = 3, **attrs: Any) -> Shape:
    contents.with_rank(0, "`contents`")
    if not 0 <= channels <= 4:
        raise invalid(f"`channels` must be from 0 to 4, but is {channels}.")
    return UNKNOWN, UNKNOWN, channels or UNKNOWN


def _frames_shape(contents: Spec, **attrs: Any) -> Shape:
    return UNKNOWN, *_image_shape(contents, **attrs)


def _jpeg(contents: Array, channels: int, ratio: int, smooth: bool, recover: bool, dct_method: str) -> Array:
    try:
        return _still(
            _decode(contents, channels, ratio=ratio, smooth=smooth, accurate=dct_method == "INTEGER_ACCURATE")
        )
    except InvalidArgumentError as error:
        if recover and "truncated" in error.message:
            raise UnimplementedError.of(
                "the file is cut short, and `try_recover_truncated` is not supported."
            ) from None
        raise


@kernel("DecodeJpeg", "string -> image: uint8", shape=_image_shape, **_JPEG)
def decode_jpeg(
    contents: Array,
    *,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1.0,
    dct_method: str = "",
) -> Array:
    """The `[height, width, channels]` pixels of a JPEG file, reduced by `ratio`."""
    return _jpeg(contents, channels, ratio, fancy_upscaling, try_recover_truncated, dct_method)


@kernel("DecodeAndCropJpeg", "string, int32 -> image: uint8", **_JPEG)
def decode_and_crop_jpeg(
    contents: Array,
    crop_window: Array,
    *,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1.0,
    dct_method: str = "",
) -> Array:
    """The part of a JPEG image in the window `[top, left, height, width]`."""
    pixels = _jpeg(contents, channels, ratio, fancy_upscaling, try_recover_truncated, dct_method)
    top, left, height, width = window = crop_window.tolist()
    if not (0 <= top < top + height <= pixels.shape[0] and 0 <= left < left + width <= pixels.shape[1]):
        raise invalid(f"`crop_window` {window} is not within the image of shape {list(pixels.shape)}.")
    return pixels[top : top + height, left : left + width]


@decode_and_crop_jpeg.shape
def _cropped_shape(contents: Spec, crop_window: Spec, **attrs: Any) -> Shape:
    if crop_window.with_rank(1, "`crop_window`")[0] != 4:
        raise invalid(f"`crop_window` must hold 4 numbers, but has shape {list(crop_window.shape)}.")
    *extent, channels = _image_shape(contents, **attrs)
    known = crop_window.value() is not None and not any(size <= 0 for size in crop_window.sizes()[2:])
    return *(crop_window.sizes()[2:] if known else extent), channels


@kernel("ExtractJpegShape", "string -> image_shape: output_type", output_type=dtypes.INDICES, **_DECODING)
def extract_jpeg_shape(contents: Array, *, output_type: DType = dtypes.int32) -> list[int]:
    """The height, width and channels of a JPEG file, read from its header."""
    with files.opened(contents.item()) as image:
        if files.format_of(contents.item()) != "JPEG":
            raise invalid(f"the file is {image.format}, not JPEG.")
        return [image.height, image.width, len(image.getbands())]


@extract_jpeg_shape.shape
def _jpeg_shape_shape(contents: Spec, *, output_type: DType) -> Shape:
    return [len(_image_shape(contents))]


@kernel("DecodePng", "string -> image: dtype", shape=_image_shape, dtype=_SAMPLE_TYPES, **_DECODING)
def decode_png(contents: Array, *, channels: int = 0, dtype: DType = dtypes.uint8) -> Array:
    """The `[height, width, channels]` pixels of a PNG file."""
    return _still(_decode(contents, channels, dtype))


@kernel("DecodeBmp", "string -> image: uint8", shape=_image_shape, **_DECODING)
def decode_bmp(contents: Array, *, channels: int = 0) -> Array:
    """The `[height, width, channels]` pixels of a BMP file."""
    return _still(_decode(contents, channels))


@kernel("DecodeGif", "string -> image: uint8", shape=_frames_shape, **_DECODING)
def decode_gif(contents: Array) -> Array:
    """The `[frames, height, width, 3]` pixels of a GIF file."""
    return np.array(_decode(contents, 3), ndmin=4)


@kernel("DecodeWebP", "string -> image: dtype", shape=_frames_shape, dtype=[dtypes.uint8], **_DECODING)
def decode_webp(contents: Array, *, channels: int = 0, dtype: DType = dtypes.uint8) -> Array:
    """The `[frames, height, width, channels]` pixels of a WebP file."""
    return np.array(_decode(contents, channels), ndmin=4)


@kernel("DecodeImage", "string -> image: dtype", dtype=(*_SAMPLE_TYPES, dtypes.float32), **_DECODING)
def decode_image_op(
    contents: Array, *, channels: int = 0, dtype: DType = dtypes.uint8, expand_animations: bool = True
) -> Array:
    pixels = _decode(contents, channels, dtype, first_only=not expand_animations)
    return pixels if expand_animations else _still(pixels)


@decode_image_op.shape
def _any_image_shape(contents: Spec, *, expand_animations: bool, **attrs: Any) -> Shape | None:
    shape = _image_shape(contents, **attrs)
    return None if expand_animations else shape


def decode_image(
    contents: Any,
    channels: int | None = None,
    dtype: Any = dtypes.uint8,
    name: str | None = None,
    expand_animations: bool = True,
) -> Tensor:
    """The pixels of a JPEG, PNG, BMP, GIF or WebP file. With `expand_animations`, the last two have a frame axis."""
    read_as = dtype if dtypes.as_dtype(dtype) in (*_SAMPLE_TYPES, dtypes.float32) else dtypes.uint16
    pixels = decode_image_op(contents, channels or 0, read_as, expand_animations, name)
    return image_colors.convert_image_dtype(pixels, dtype)


def is_jpeg(contents: Any, name: str | None = None) -> Tensor:
    """Whether a file starts as JPEG files do."""
    return logic.equal(strings.substr(contents, 0, 3), b"\xff\xd8\xff", name=name)


@kernel("EncodePng", "T -> contents: string", T=_SAMPLE_TYPES, differentiable=False)
def encode_png(image: Array, *, compression: int = -1) -> Array:
    """A PNG file for each `[height, width, channels]` image. `compression` is zlib's level."""
    encoded = np.empty(image.shape[:-3], object)
    for place in np.ndindex(encoded.shape):
        encoded[place] = files.encode(image[place], "PNG", compress_level=compression)
    return encoded


@encode_png.shape
def _encode_png_shape(image: Spec, *, compression: int) -> Shape:
    if image.rank < 3 or image.shape[-1] > 4 or any(size == 0 for size in image.shape[-3:]):
        raise invalid(f"images must have pixels and 1 to 4 channels, but have shape {list(image.shape)}.")
    if not -1 <= compression <= 9:
        raise invalid(f"`compression` must be from -1 to 9, but is {compression}.")
    return image.shape[:-3]


def _jpeg_file_shape(image: Spec, *quality: Spec, format: str = "", **attrs: Any) -> Shape:
    channels = image_resizing.image_sizes(Spec(image.dtype, (1, *image.with_rank(3, "the image"))))[3]
    allowed = {"": (1, 3), "grayscale": (1,), "rgb": (3,)}[format]
    if all(channels != count for count in allowed):
        raise invalid(f"the image must have {' or '.join(map(str, allowed))} channels, but has {channels}.")
    return quality[0].with_rank(0, "`quality`") if quality else ()


@kernel(
    "EncodeJpeg",
    "uint8 -> contents: string",
    shape=_jpeg_file_shape,
    format=("", "grayscale", "rgb"),
    density_unit=("in", "cm"),
    differentiable=False,
)
def encode_jpeg(
    image: Array,
    *,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: bytes = b"",
) -> Array:
    """A JPEG file of a `[height, width, channels]` image."""
    if not 0 <= quality <= 100:
        raise invalid(f"`quality` must be from 0 to 100, but is {quality}.")
    options = {
        "progressive": progressive,
        "optimize": optimize_size,
        "dpi": (x_density, y_density),
        "xmp": xmp_metadata,
    }
    subsampling = 2 if chroma_downsampling and image.shape[2] == 3 else 0
    data = files.encode(image, "JPEG", quality=quality, subsampling=subsampling, **options)
    return boxed(data if density_unit == "in" else data[:13] + b"\2" + data[14:])  # The JFIF header's unit.


@kernel("EncodeJpegVariableQuality", "uint8, int32 -> contents: string", shape=_jpeg_file_shape, differentiable=False)
def encode_jpeg_with_quality(images: Array, quality: Array) -> Array:
    return encode_jpeg.function(images, quality=int(quality))


def adjust_jpeg_quality(image: Any, jpeg_quality: Any, dct_method: str = "", name: str | None = None) -> Tensor:
    """An image as it is after being stored as a JPEG file of this quality."""
    image = convert_to_tensor(image)
    file = encode_jpeg_with_quality(image_colors.convert_image_dtype(image, dtypes.uint8, True), jpeg_quality)
    decoded = shaping.ensure_shape(decode_jpeg(file, dct_method=dct_method), image.shape)
    return image_colors.convert_image_dtype(decoded, image.dtype, True)
