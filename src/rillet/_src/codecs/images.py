"""Image files, through Pillow."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from rillet._src.core.errors import OpError, UnimplementedError, invalid
from rillet._src.core.extras import require
from rillet._src.core.specs import Array

_SIGNATURES = {b"\xff\xd8\xff": "JPEG", b"\x89PNG\r\n\x1a\n": "PNG", b"GIF8": "GIF", b"BM": "BMP", b"RIFF": "WEBP"}
_MOST_PIXELS = 1 << 29
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def format_of(contents: bytes) -> str:
    for signature, name in _SIGNATURES.items():
        if contents.startswith(signature):
            return name
    raise invalid(f"the file starts with {contents[:12]!r}, so it is none of {', '.join(_SIGNATURES.values())}.")


@contextmanager
def opened(contents: bytes) -> Iterator[Any]:
    """The file with its header read. Damage that shows while it is used is an `InvalidArgumentError`."""
    name, library = format_of(contents), require("PIL.Image")
    try:
        with library.open(io.BytesIO(contents), formats=[name]) as image:
            if image.width * image.height * getattr(image, "n_frames", 1) > _MOST_PIXELS:
                raise invalid(f"the {name} image of {image.height} by {image.width} pixels is too large.")
            yield image
    except (OpError, MemoryError):
        raise
    except Exception as error:  # Pillow's readers raise errors of many classes.
        raise invalid(f"the {name} file of {len(contents)} bytes is damaged: {error}") from None


def _pixels(image: Any, channels: int) -> Array:
    converted = image if image.mode == _MODES[channels] else image.convert(_MODES[channels])
    return np.asarray(converted).reshape(image.height, image.width, channels)


def _doubled(plane: Array, axis: int, biases: tuple[int, int]) -> Array:
    """Two samples for each: three parts of it and one of the nearer neighbour, plus a bias for later rounding."""
    plane = plane.swapaxes(0, axis)
    doubled = np.stack([3 * plane + bias for bias in biases], 1)
    doubled[:, 0] += np.concatenate([plane[:1], plane[:-1]])
    doubled[:, 1] += np.concatenate([plane[1:], plane[-1:]])
    return doubled.reshape(-1, plane.shape[1]).swapaxes(0, axis)


def _smoothed(plane: Array, down: int, across: int) -> Array:
    """Interpolates a colour plane whose samples were merely repeated, with libjpeg's rounding."""
    coarse = plane[::down, ::across].astype(np.int16)
    if (down, across) == (2, 2) and coarse.shape[1] > 2:
        fine = _doubled(_doubled(coarse, 0, (0, 0)), 1, (8, 7)) >> 4
    elif (down, across) == (2, 1) or ((down, across) == (1, 2) and coarse.shape[1] > 2):
        fine = _doubled(coarse, across - 1, (1, 2)) >> 2
    else:
        return plane
    return fine[: plane.shape[0], : plane.shape[1]]


def _from_luminance(y: Array, blue: Array, red: Array) -> Array:
    """The JFIF conversion to RGB, in 16-bit fixed point."""
    blue, red, half = blue.astype(np.int32) - 128, red.astype(np.int32) - 128, 1 << 15
    offsets = 91881 * red, -22554 * blue - 46802 * red, 116130 * blue
    return np.stack([(y + (offset + half >> 16)).clip(0, 255).astype(np.uint8) for offset in offsets], -1)


def decode_jpeg(contents: bytes, channels: int, ratio: int = 1, smooth: bool = True, accurate: bool = False) -> Array:
    """`smooth` interpolates subsampled colour. Unless `accurate`, the fast cosine transform is used."""
    with opened(contents) as image:
        channels = channels or min(len(image.getbands()), 3)
        across, down = image.layer[0][1:3]
        subsampled = image.mode == "RGB" and channels == 3 and across * down > 1
        # Pillow has one switch, for the fast transform without smoothing. With it, smoothing is done here.
        # A reduced image needs none if its colours are subsampled alike both ways.
        smooth = smooth and subsampled and (ratio == 1 or across != down)
        by_hand = smooth and not accurate and ratio == 1 and all(layer[1:3] == (1, 1) for layer in image.layer[1:])
        if accurate and subsampled and ratio == 1 and not smooth:
            raise UnimplementedError.of("`fancy_upscaling=False` is not supported with the accurate `dct_method`.")
        if min(image.size) < ratio:
            raise UnimplementedError.of(f"`ratio` {ratio} is not supported for an image of size {image.size}.")
        image.draft("YCbCr" if by_hand else _MODES[channels], (image.width // ratio, image.height // ratio))
        image.decoderconfig = ratio, int(by_hand or not (accurate or smooth))
        if not by_hand:
            return _pixels(image, channels)
        y, *colours = map(np.asarray, image.split())
        return _from_luminance(y, *(_smoothed(plane, down, across) for plane in colours))


def _png_samples(contents: bytes, with_alpha: bool | None, deep: bool) -> Array:
    """Grey or RGB samples, and alpha if asked for or, given `None`, if the file's pixels have it."""
    with opened(contents) as image:
        depth, kind = contents[24:26]
        colours = 3 if kind & 2 else 1
        if with_alpha is None:
            with_alpha = bool(kind & 4) or (image.mode == "P" and "transparency" in image.info)
        if depth < 16:
            return _pixels(image, colours + with_alpha)
        if kind == 0:
            grey = np.asarray(image).astype(np.uint16)
            opaque = (grey != image.info.get("transparency", -1)) * np.uint16(65535)
            return np.stack([grey, opaque][: 1 + with_alpha], -1)
        high = _pixels(image, colours + with_alpha)
    if not deep:
        return high
    if colours == 1:
        raise UnimplementedError.of("16-bit grey PNG files with alpha can be read only as uint8.")
    with opened(contents) as image:  # Pillow keeps one byte of each colour sample, so a second pass reads the other.
        image.tile = [type(tile)(*tile[:3], f"{image.mode};16L") for tile in image.tile]
        return high.astype(np.uint16) << 8 | _pixels(image, colours + with_alpha)


def decode_png(contents: bytes, channels: int, deep: bool) -> Array:
    """uint8 samples, or uint16 ones if the file has them and `deep` asks for them."""
    samples = _png_samples(contents, channels in (2, 4) if channels else None, deep or channels in (1, 2))
    if channels in (1, 2) and samples.shape[2] > 2:
        luminance = samples[..., :3] @ np.array([[9797], [19234], [3737]], np.uint32)  # In 15-bit fixed point.
        luminance = luminance + (1 << 14) * (samples.dtype == np.uint16) >> 15
        samples = np.concatenate([luminance.astype(samples.dtype), samples[..., 3:]], -1)
    elif channels > 2 and samples.shape[2] <= 2:
        samples = samples[..., [0, 0, 0, 1][:channels]]
    return samples if deep or samples.dtype == np.uint8 else (samples >> 8).astype(np.uint8)


def decode_bmp(contents: bytes, channels: int) -> Array:
    with opened(contents) as image:
        own = {8: 1, 32: 4}.get(contents[28], 3)
        if own == 4 and image.mode == "RGB" and image.tile[0][3][0] == "BGRX":  # The fourth byte is alpha.
            rows = np.frombuffer(contents, np.uint8, image.width * image.height * 4, image.tile[0][2])
            pixels = rows.reshape(image.height, image.width, 4)[:: image.tile[0][3][2], :, [2, 1, 0, 3]]
            image = require("PIL.Image").fromarray(pixels)
        return _pixels(image, channels or own)


def decode_frames(contents: bytes, channels: int, first_only: bool) -> Array:
    """The frames of a GIF or WebP file."""
    with opened(contents) as image:
        is_gif, frames = image.format == "GIF", []
        channels = channels or (4 if not is_gif and (image.mode == "RGBA" or image.is_animated) else 3)
        for number in range(1 if first_only else image.n_frames):
            image.seek(number)
            pixels = _pixels(image, 4)
            frames.append((pixels * (pixels[..., 3:] > 0) if is_gif else pixels)[..., :channels])
        return np.stack(frames)


def encode(pixels: Array, name: str, **options: Any) -> bytes:
    if pixels.dtype == np.uint16 and pixels.shape[2] > 1:
        raise UnimplementedError.of(f"a uint16 image must have 1 channel, but has {pixels.shape[2]}.")
    file = io.BytesIO()
    try:
        require("PIL.Image").fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, name, **options)
    except (OSError, ValueError) as error:
        raise invalid(f"cannot write an image of shape {list(pixels.shape)} as {name}: {error}") from None
    return file.getvalue()
