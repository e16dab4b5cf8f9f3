"""Sound files, and the spectrogram and cepstrum that speech models start with."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from rillet._src.codecs import wav
from rillet._src.core.errors import invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec, larger
from rillet._src.core.tensor import boxed

_FULL_SCALE = 32768


@kernel("DecodeWav", "string -> audio: float32, sample_rate: int32", differentiable=False)
def decode_wav(contents: Array, *, desired_channels: int = -1, desired_samples: int = -1) -> tuple[Array, int]:
    """The `[samples, channels]` of a 16-bit WAV file, in [-1, 1), and its sample rate."""
    samples, rate = wav.decode(contents.item())
    if desired_channels not in (-1, samples.shape[1]):  # The last channel stands in for missing ones.
        samples = samples.take(np.arange(desired_channels), 1, mode="clip")
    audio = np.zeros((len(samples) if desired_samples == -1 else desired_samples, samples.shape[1]), np.float32)
    np.multiply(samples[: len(audio)], np.float32(1 / _FULL_SCALE), out=audio[: len(samples)])
    return audio, rate


@decode_wav.shape
def _decode_wav_shape(contents: Spec, *, desired_channels: int, desired_samples: int) -> tuple[Shape, Shape]:
    contents.with_rank(0, "`contents`")
    if min(desired_samples, desired_channels) < -1:
        raise invalid(
            f"the samples and channels desired must be -1 or more, not {desired_samples}, {desired_channels}."
        )
    return [UNKNOWN if size == -1 else size for size in (desired_samples, desired_channels)], ()


@kernel("EncodeWav", "float32, int32 -> contents: string", differentiable=False)
def encode_wav(audio: Array, sample_rate: Array) -> Array:
    """A 16-bit WAV file of `[samples, channels]` in [-1, 1]."""
    rounded = np.trunc(audio.astype(float) * _FULL_SCALE + np.copysign(0.5, audio))
    return boxed(wav.encode(np.nan_to_num(rounded).clip(-_FULL_SCALE, _FULL_SCALE - 1), int(sample_rate)))


@encode_wav.shape
def _encode_wav_shape(audio: Spec, sample_rate: Spec) -> Shape:
    audio.with_rank(2, "`audio`")
    return sample_rate.with_rank(0, "`sample_rate`")


def power_of_two_from(size: int) -> int:
    return 1 << (size - 1).bit_length()


@lru_cache(16)
def _hann(size: int) -> Array:
    return np.hanning(size + 1)[:-1]


@kernel("AudioSpectrogram", "float32 -> spectrogram: float32", differentiable=False)
def audio_spectrogram(input: Array, *, window_size: int, stride: int, magnitude_squared: bool = False) -> Array:
    # In float64, as in TensorFlow: a logarithm usually follows, which shows the error in faint bins.
    channels = np.ascontiguousarray(input.T, float)
    count = max((len(input) - window_size) // stride + 1, 0)
    frames = np.zeros((len(channels), count, power_of_two_from(window_size)))
    if frames.size:
        steps = channels.strides[0], stride * channels.itemsize, channels.itemsize
        windows = np.ndarray((len(channels), count, window_size), float, channels, strides=steps)
        np.multiply(windows, _hann(window_size), out=frames[..., :window_size])
    magnitudes = np.abs(np.fft.rfft(frames))
    return np.square(magnitudes, out=magnitudes) if magnitude_squared else magnitudes


@audio_spectrogram.shape
def _audio_spectrogram_shape(input: Spec, *, window_size: int, stride: int, magnitude_squared: bool) -> Shape:
    samples, channels = input.with_rank(2, "`input`")
    if window_size < 2 or stride < 1:
        raise invalid(f"`window_size` must exceed 1 and `stride` 0, but they are {window_size} and {stride}.")
    return channels, larger((samples - window_size) // stride + 1, 0), power_of_two_from(window_size) // 2 + 1


def to_mel(hertz: Any, log1p: Any = np.log1p) -> Any:
    return 1127 * log1p(hertz / 700)


@lru_cache(16)
def _cepstrum_matrices(bins: int, rate: int, low: float, high: float, bands: int, count: int) -> tuple[Array, Array]:
    """Triangular filters, as far as the last bin that they read, and the cosine transform of their bands."""
    if rate <= 0:
        raise invalid(f"`sample_rate` must be positive, but is {rate}.")
    width = rate / 2 / (bins - 1)
    first, last = int(1.5 + low / width), int(high / width)
    if last >= bins:
        raise invalid(f"`upper_frequency_limit` is {high}, which is above half the sample rate of {rate}.")
    centres, spacing = np.linspace(to_mel(low), to_mel(high), bands + 2, retstep=True)
    filters = np.maximum(1 - np.abs(to_mel(np.arange(last + 1) * width)[:, None] - centres[1:-1]) / spacing, 0)
    filters[:first] = 0
    return filters, np.sqrt(2 / bands) * np.cos(np.outer(np.arange(bands) + 0.5, np.arange(count)) * np.pi / bands)


@kernel("Mfcc", "float32, int32 -> float32", differentiable=False)
def mfcc(
    spectrogram: Array,
    sample_rate: Array,
    *,
    upper_frequency_limit: float = 4000,
    lower_frequency_limit: float = 20,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Array:
    settings = lower_frequency_limit, upper_frequency_limit, filterbank_channel_count, dct_coefficient_count
    filters, cosines = _cepstrum_matrices(spectrogram.shape[2], int(sample_rate), *settings)
    bands = np.sqrt(spectrogram[..., : len(filters)]).astype(float) @ filters
    return np.log(np.maximum(bands, 1e-12)) @ cosines


@mfcc.shape
def _mfcc_shape(spectrogram: Spec, sample_rate: Spec, **attrs: Any) -> Shape:
    channels, frames, bins = spectrogram.with_rank(3, "`spectrogram`")
    sample_rate.with_rank(0, "`sample_rate`")
    low, high = attrs["lower_frequency_limit"], attrs["upper_frequency_limit"]
    count, bands = attrs["dct_coefficient_count"], attrs["filterbank_channel_count"]
    if bins < 2:
        raise invalid(f"a spectrogram must have at least 2 bins, but has {bins}.")
    if not 0 <= low < high < np.inf:
        raise invalid(f"the frequency limits must rise from 0 or more, but are {low} and {high}.")
    if not 0 < count <= bands:
        raise invalid(f"`dct_coefficient_count` must be from 1 to the {bands} filterbank channels, but is {count}.")
    return channels, frames, count
