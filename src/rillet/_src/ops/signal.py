"""Framing, windows, and the transforms that are built on the Fourier transform."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.specs import normalize_axis
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    arithmetic,
    audio,
    basic,
    casting,
    creation,
    fourier,
    gathering,
    joining,
    logic,
    reductions,
    scans,
    shaping,
    slicing,
    special,
    transcendental,
)


def _size(value: Any, name: str, least: int = 1) -> Any:
    """A scalar argument as an int if it is known, else as an int32 tensor."""
    tensor = convert_to_tensor(value)
    if tensor.shape.rank or not tensor.dtype.is_integer:
        raise ValueError(f"`{name}` must be a scalar integer, but is {value!r}.")
    known = basic.get_static_value(tensor)
    if known is not None and known < least:
        raise ValueError(f"`{name}` must be at least {least}, but is {known}.")
    return shaping.reshape(casting.cast(tensor, dtypes.int32), []) if known is None else int(known)


def frame(
    signal: Any,
    frame_length: Any,
    frame_step: Any,
    pad_end: bool = False,
    pad_value: Any = 0,
    axis: int = -1,
    name: str | None = None,
) -> Tensor:
    """Replaces an axis by two: the frames that start every `frame_step` samples, and their samples."""
    signal = convert_to_tensor(signal)
    signal.shape.with_rank_at_least(max(axis + 1, -axis))
    length, step = _size(frame_length, "frame_length", 0), _size(frame_step, "frame_step")
    samples = shaping.size_along(signal, axis)
    if pad_end:
        count = (samples + step - 1) // step
        signal = fourier.pad_end(signal, axis, shaping.at_least((count - 1) * step + length - samples, 0), pad_value)
    else:
        count = shaping.at_least((samples - length) // step + 1, 0)
    positions = creation.positions(count, 0, 2) * step + creation.range(length)
    return gathering.gather(signal, positions, axis=axis, name=name)


def overlap_and_add(signal: Any, frame_step: Any, name: str | None = None) -> Tensor:
    """Sums `[..., frames, samples]`, with each frame placed `frame_step` samples after the one before."""
    signal = convert_to_tensor(signal)
    signal.shape.with_rank_at_least(2)
    step, (*batch, count, length) = _size(frame_step, "frame_step"), shaping.sizes(signal)
    parts, rank = (length + step - 1) // step, len(batch)
    signal = joining.pad(signal, [[0, 0]] * rank + [[0, parts], [0, parts * step - length]])
    signal = shaping.reshape(signal, [*batch, count + parts, parts, step])
    # One row for each part of a frame. Read as rows one step shorter, each moves a step later than the one above.
    rows = shaping.transpose(signal, [*range(rank), rank + 1, rank, rank + 2])
    width = (count + parts - 1) * step
    flat = slicing.narrow(shaping.reshape(rows, [*batch, parts * (width + step)]), -1, 0, parts * width)
    total = reductions.reduce_sum(shaping.reshape(flat, [*batch, parts, width]), -2)
    return slicing.narrow(total, -1, 0, (count - 1) * step + length)


def _window(length: Any, dtype: Any, shape: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """`shape(positions, length)`. A window of one sample is 1."""
    if not dtypes.as_dtype(dtype).is_floating:
        raise ValueError(f"A window must have a floating dtype, not {dtypes.as_dtype(dtype).name}.")
    length = _size(length, "window_length", 0)
    wide = dtypes.float64 if dtype == dtypes.float64 else dtypes.float32
    values = shape(casting.cast(creation.range(length), wide), casting.cast(length, wide))
    return casting.cast(logic.select(logic.equal(length, 1), creation.ones([], wide), values), dtype)


def _raised_cosine(length: Any, periodic: Any, dtype: Any, level: float) -> Tensor:
    def shape(position: Tensor, count: Tensor) -> Tensor:
        # As in TensorFlow, a window of odd length is always symmetric.
        period = count - 1 + casting.cast(periodic, count.dtype) * (1 - count % 2)
        return level - (1 - level) * transcendental.cos(2 * math.pi * position / arithmetic.maximum(period, 1))

    return _window(length, dtype, shape)


def hann_window(window_length: Any, periodic: Any = True, dtype: Any = dtypes.float32, name: str | None = None) -> Any:
    """A raised cosine that falls to 0."""
    return _raised_cosine(window_length, periodic, dtype, 0.5)


def hamming_window(
    window_length: Any, periodic: Any = True, dtype: Any = dtypes.float32, name: str | None = None
) -> Tensor:
    """A raised cosine that falls to 0.08."""
    return _raised_cosine(window_length, periodic, dtype, 0.54)


def vorbis_window(window_length: Any, dtype: Any = dtypes.float32, name: str | None = None) -> Tensor:
    """The window of the Vorbis codec, whose overlapping halves have squares that sum to 1."""
    sin = transcendental.sin
    return _window(window_length, dtype, lambda n, count: sin(math.pi / 2 * sin(math.pi / count * (n + 0.5)) ** 2))


def kaiser_window(window_length: Any, beta: Any = 12.0, dtype: Any = dtypes.float32, name: str | None = None) -> Tensor:
    """A Bessel window. A larger `beta` makes it narrower."""
    length = _size(window_length, "window_length")
    if isinstance(length, int) and isinstance(beta, int | float):  # A constant, which needs no SciPy.
        return basic.constant(np.kaiser(length, beta), dtype)

    def shape(position: Tensor, count: Tensor) -> Tensor:
        peak, last = abs(casting.cast(beta, count.dtype)), arithmetic.maximum(count - 1, 1)
        argument = peak * 2 * arithmetic.sqrt(position * (last - position)) / last
        return transcendental.exp(argument - peak) * special.bessel_i0e(argument) / special.bessel_i0e(peak)

    return _window(length, dtype, shape)


def kaiser_bessel_derived_window(
    window_length: Any, beta: Any = 12.0, dtype: Any = dtypes.float32, name: str | None = None
) -> Tensor:
    """The root of a Kaiser window's running sum, and its mirror image."""
    sums = scans.cumsum(kaiser_window(_size(window_length, "window_length") // 2 + 1, beta, "float64"))
    half = arithmetic.sqrt(sums[:-1] / sums[-1])
    return casting.cast(joining.concat([half, half[::-1]], 0), dtype)


def _transform_length(frame_length: Any, fft_length: Any) -> Any:
    if fft_length is not None:
        return _size(fft_length, "fft_length")
    if isinstance(frame_length, int):
        return audio.power_of_two_from(frame_length)
    powers = basic.constant([1 << bit for bit in range(31)])
    return reductions.reduce_min(logic.select(powers >= frame_length, powers, 1 << 30))


def _windowed(frames: Tensor, length: Any, window_fn: Any) -> Tensor:
    return frames if window_fn is None else frames * window_fn(length, dtype=frames.dtype)


def stft(
    signals: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Any = hann_window,
    pad_end: bool = False,
    name: str | None = None,
) -> Tensor:
    """The spectrum of each windowed frame. `fft_length` defaults to the next power of two."""
    length = _size(frame_length, "frame_length")
    frames = _windowed(frame(signals, length, frame_step, pad_end), length, window_fn)
    return fourier.rfft(frames, [_transform_length(length, fft_length)], name)


def inverse_stft(
    stfts: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Any = hann_window,
    name: str | None = None,
) -> Tensor:
    """Signals from their frames' spectra. With `inverse_stft_window_fn`'s window, it undoes `stft`."""
    length = _size(frame_length, "frame_length")
    frames = fourier.fitted(fourier.irfft(stfts, [_transform_length(length, fft_length)]), -1, length)
    return overlap_and_add(_windowed(frames, length, window_fn), frame_step)


def inverse_stft_window_fn(frame_step: Any, forward_window_fn: Any = hann_window, name: str | None = None) -> Any:
    """The window function that makes `inverse_stft` undo an `stft` with this step and window."""

    def window_fn(frame_length: Any, dtype: Any) -> Tensor:
        window = forward_window_fn(frame_length, dtype=dtype)
        energy = reductions.reduce_sum(frame(window * window, frame_step, frame_step, pad_end=True), 0)
        return window / gathering.gather(energy, creation.range(frame_length) % frame_step)

    return window_fn


def _rotated(x: Tensor, length: Any, sign: int) -> Tensor:
    """Complex `x` delayed, or advanced, by half a sample, as the spectrum of `2 * length` samples."""
    real = x.dtype.real_dtype
    angle = casting.cast(creation.range(length), real) * (sign * math.pi / 2) / casting.cast(length, real)
    return x * casting.complex(transcendental.cos(angle), transcendental.sin(angle))


def _cosine_transform(x: Tensor, kind: int, length: Any) -> Tensor:
    if kind == 1:
        return casting.real(fourier.rfft(joining.concat([x, x[..., -2:0:-1]], -1)))
    if kind == 2:
        return 2 * casting.real(_rotated(slicing.narrow(fourier.rfft(x, [2 * length]), -1, 0, length), length, -1))
    if kind == 3:
        spectrum = _rotated(casting.cast(x, fourier.complex_type(x.dtype)), length, 1)
        return slicing.narrow(fourier.irfft(spectrum, [2 * length]), -1, 0, length) * casting.cast(2 * length, x.dtype)
    return _cosine_transform(x, 2, 2 * length)[..., 1::2]


def dct(input: Any, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None, name: str | None = None) -> Tensor:
    """The discrete cosine transform of type 1 to 4 along the last axis, which is first cut or padded to `n`."""
    x = convert_to_tensor(input)
    if axis != -1:
        raise NotImplementedError(f"dct: `axis` must be -1, but is {axis}.")
    if type not in (1, 2, 3, 4) or norm not in (None, "ortho") or (type, norm) == (1, "ortho"):
        raise ValueError(f"dct: `type` must be 1 to 4, and `norm` None or, from type 2, 'ortho'; got {type}, {norm!r}.")
    x = x if n is None else fourier.fitted(x, -1, _size(n, "n"))
    if type == 1 and x.shape[-1] in (0, 1):
        raise ValueError(f"dct: type 1 needs at least 2 samples, but the input has shape {x.shape}.")
    length = shaping.size_along(x, -1)
    if norm is None:
        return _cosine_transform(x, type, length)
    scale = arithmetic.rsqrt(casting.cast(2 * length, x.dtype))
    is_first = logic.equal(creation.range(length), 0)
    if type == 3:
        return _cosine_transform(x * logic.select(is_first, scale * math.sqrt(2), scale), type, length)
    result = _cosine_transform(x, type, length)
    return result * (logic.select(is_first, scale / math.sqrt(2), scale) if type == 2 else scale)


def idct(input: Any, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None, name: str | None = None) -> Tensor:
    """The inverse of `dct`. Unless `norm` is "ortho", it is so only up to a factor."""
    return dct(input, {2: 3, 3: 2}.get(type, type), n, axis, norm, name)


def _lapped_window(length: Any, window_fn: Any, dtype: Any) -> Any:
    return math.sqrt(0.5) if window_fn is None else window_fn(length, dtype=dtype)


def mdct(
    signals: Any,
    frame_length: Any,
    window_fn: Any = vorbis_window,
    pad_end: bool = False,
    norm: Any = None,
    name: str | None = None,
) -> Tensor:
    """The modified cosine transform of frames that overlap by half."""
    length = _size(frame_length, "frame_length")
    if isinstance(length, int) and length % 4:
        raise ValueError(f"mdct: `frame_length` must be a multiple of 4, but is {length}.")
    frames = frame(signals, length, length // 2, pad_end)
    a, b, c, d = joining.split(frames * _lapped_window(length, window_fn, frames.dtype), 4, -1)
    return dct(joining.concat([-c[..., ::-1] - d, a - b[..., ::-1]], -1), 4, norm=norm)


def inverse_mdct(mdcts: Any, window_fn: Any = vorbis_window, norm: Any = None, name: str | None = None) -> Tensor:
    """Undoes `mdct`, except in the first and last half frame."""
    folded = dct(mdcts, 4, norm=norm)
    half = shaping.size_along(folded, -1)
    a, b = joining.split(folded if norm else folded / casting.cast(2 * half, folded.dtype), 2, -1)
    frames = joining.concat([b, -b[..., ::-1], -a[..., ::-1], -a], -1)
    return overlap_and_add(frames * _lapped_window(2 * half, window_fn, frames.dtype), half)


def linear_to_mel_weight_matrix(
    num_mel_bins: Any = 20,
    num_spectrogram_bins: Any = 129,
    sample_rate: Any = 8000,
    lower_edge_hertz: float = 125.0,
    upper_edge_hertz: float = 3800.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """The `[spectrogram bins, mel bins]` matrix of triangular filters, evenly spaced on the mel scale."""
    bands, bins = _size(num_mel_bins, "num_mel_bins"), _size(num_spectrogram_bins, "num_spectrogram_bins")
    rate = basic.get_static_value(sample_rate)
    if not 0 <= lower_edge_hertz < upper_edge_hertz <= (math.inf if rate is None else rate / 2):
        raise ValueError(
            f"The edges {lower_edge_hertz} and {upper_edge_hertz} must rise, within 0 and half the sample rate {rate}."
        )
    if not dtypes.as_dtype(dtype).is_floating:
        raise ValueError(f"Mel weights must have a floating dtype, not {dtypes.as_dtype(dtype).name}.")

    def wide(x: Any) -> Tensor:
        return casting.cast(convert_to_tensor(x, dtype_hint=dtypes.float64), dtypes.float64)

    low, high = float(audio.to_mel(lower_edge_hertz)), float(audio.to_mel(upper_edge_hertz))
    hertz = wide(creation.positions(bins, 0, 2)) * wide(sample_rate) / wide(2 * shaping.at_least(bins - 1, 1))
    position = (audio.to_mel(hertz, transcendental.log1p) - low) / (high - low) * wide(bands + 1)
    return casting.cast(arithmetic.maximum(1 - abs(position - wide(creation.range(1, bands + 1))), 0), dtype, name)


def mfccs_from_log_mel_spectrograms(log_mel_spectrograms: Any, name: str | None = None) -> Tensor:
    """Mel-frequency cepstral coefficients, scaled as in the HTK toolkit."""
    cepstrum = dct(log_mel_spectrograms)
    return cepstrum * arithmetic.rsqrt(casting.cast(2 * shaping.size_along(cepstrum, -1), cepstrum.dtype))


def _half_rolled(x: Any, axes: Any, round_up: bool) -> Tensor:
    x = convert_to_tensor(x)
    for axis in range(len(x.shape)) if axes is None else np.ravel(axes).tolist():
        size = shaping.size_along(x, normalize_axis(axis, len(x.shape)))
        cut = (size + int(round_up)) // 2
        x = joining.concat([slicing.narrow(x, axis, cut, size - cut), slicing.narrow(x, axis, 0, cut)], axis)
    return x


def fftshift(x: Any, axes: Any = None, name: str | None = None) -> Tensor:
    """Moves the zero frequency to the middle of each axis."""
    return _half_rolled(x, axes, round_up=True)


def ifftshift(x: Any, axes: Any = None, name: str | None = None) -> Tensor:
    """Undoes `fftshift`."""
    return _half_rolled(x, axes, round_up=False)
