import io
import wave

import numpy as np
from harness import Call, Record, floats, ints, strings

SPECTRA = floats(2, 3, 4, 5, dtype="complex64", low=-1, high=1)
SIGNALS = floats(2, 3, 4, 6, low=-1, high=1)
SUFFIXES = {1: "", 2: "2D", 3: "3D"}


def complex_records(kind, rank):
    name = kind.upper() + SUFFIXES[rank]
    calls = [Call(SPECTRA), Call(floats(3, 1, 2, dtype="complex128")), Call(SPECTRA[:0]), Call(SPECTRA[..., :0])]
    wanted = getattr(np.fft, f"{kind}n")(SPECTRA, axes=range(-rank, 0))
    return [
        Record(name, calls, [Call(floats(*[2] * (rank - 1), dtype="complex64")), Call(SIGNALS)]),
        Record(f"Batch{name}", [Call(SPECTRA).gives(wanted)]),
    ]


def real_records(rank):
    even, odd, long = [3, 4, 6][-rank:], [2, 3, 5][-rank:], [3, 4, 12][-rank:]
    return [
        Record(
            f"RFFT{SUFFIXES[rank]}",
            [
                Call(SIGNALS, even),
                Call(SIGNALS.astype(float), np.array(odd, "int32"), Tcomplex="complex128"),
                Call(SIGNALS[:0], even),
            ],
            [Call(SIGNALS, long), Call(SIGNALS, [2] * 4), Call(SIGNALS, [-1] * rank), Call(SIGNALS.astype(float), odd)],
        ),
        Record(
            f"IRFFT{SUFFIXES[rank]}",
            [Call(SPECTRA, even), Call(SPECTRA.astype(complex), odd, Treal="float64"), Call(SPECTRA[:0], even)],
            [Call(SPECTRA, long)],
        ),
    ]


def any_axes_record(kind):
    """TensorFlow has no CPU kernels for these."""
    x = SIGNALS if kind == "rfft" else SPECTRA
    cases = [([4], [-1]), ([2, 3], [1, 2]), ([2, 3, 3, 5], [0, 1, 2, 3])]
    calls = [Call(x, *case).gives(getattr(np.fft, f"{kind}n")(x, *case)) for case in cases]
    return Record(f"{kind.upper()}ND", calls, [Call(x, [2, 2], [1, 1]), Call(x, [2], [4])])


def wav(samples, width=2):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((samples.shape[1], width, 8000, 0, "NONE", ""))
        writer.writeframes(samples.tobytes())
    return file.getvalue()


SOUND = wav(ints(9, 2, dtype="int16", low=-32768, high=32768))
TAGGED = SOUND[:36] + b"LIST\4\0\0\0INFO" + SOUND[36:]
POWERS = floats(2, 3, 257, low=0, high=9)
WAVES = floats(2, 37, low=-1, high=1)


def round_trip(tf, signals, length, step):
    window_fn = tf.signal.inverse_stft_window_fn(step)
    return tf.signal.inverse_stft(tf.signal.stft(signals, length, step), length, step, window_fn=window_fn)


RECORDS = [
    *(record for kind in ("fft", "ifft") for rank in SUFFIXES for record in complex_records(kind, rank)),
    *(record for rank in SUFFIXES for record in real_records(rank)),
    *map(any_axes_record, ["fft", "ifft", "rfft", "irfft"]),
    Record(
        "DecodeWav",
        [
            Call(strings(SOUND)),
            Call(strings(TAGGED), desired_channels=1, desired_samples=4),
            Call(strings(SOUND), desired_channels=3, desired_samples=12),
        ],
        [
            *(Call(strings(SOUND[:size])) for size in (0, 11, 30, 40, 50)),
            Call(strings(wav(ints(4, 1, dtype="uint8"), width=1))),
            Call(strings([SOUND])),
        ],
    ),
    Record("EncodeWav", [Call(floats(9, 2), 8000), Call(floats(0, 1), 1)], [Call(floats(9), 1), Call(floats(9, 1), 0)]),
    Record(
        "AudioSpectrogram",
        [
            Call(floats(100, 2), window_size=30, stride=16),
            Call(floats(64, 1), window_size=16, stride=20, magnitude_squared=True),
            Call(floats(5, 1), window_size=16, stride=2),
        ],
        [Call(floats(9, 1), window_size=1, stride=1), Call(floats(9), window_size=4, stride=1)],
    ),
    Record(
        "Mfcc",
        [
            Call(POWERS, 16000),
            Call(
                POWERS[..., :33], 8000, lower_frequency_limit=0, filterbank_channel_count=30, dct_coefficient_count=30
            ),
            Call(POWERS * 0, 22050, upper_frequency_limit=7600),
            Call(POWERS[:, :0], 16000),
        ],
        [Call(POWERS, 16000, dct_coefficient_count=41), Call(POWERS, 0), Call(POWERS[0], 16000)],
    ),
    Record("signal.rfft", [Call(WAVES), Call(WAVES, [64]), Call(WAVES, np.array([8], "int32")), Call([1, 2])]),
    Record("signal.irfft", [Call(SPECTRA), Call(SPECTRA, [13]), Call(SPECTRA.astype(complex), [4])]),
    Record("signal.rfft2d", [Call(SIGNALS), Call(SIGNALS, [6, 3])], [Call(floats(3))]),
    Record("signal.irfft3d", [Call(SPECTRA), Call(SPECTRA, [4, 2, 11])]),
    Record("signal.fftnd", [Call(SPECTRA, norm="ortho").gives(np.fft.fftn(SPECTRA, norm="ortho"))]),
    Record("signal.irfftnd", [Call(SPECTRA, [6], norm="forward").gives(np.fft.irfft(SPECTRA, 6, norm="forward"))]),
    Record(
        "signal.frame",
        [
            Call(WAVES, 8, 3),
            Call(WAVES, np.array(8, "int32"), 5, pad_end=True, pad_value=2),
            Call(SIGNALS, 2, 3, pad_end=True, axis=-2),
            Call(WAVES, 40, 3),
            Call(ints(9, 2), 4, 2, axis=0),
        ],
        [Call(WAVES, [2], 1), Call(WAVES, 2, 0), Call(floats(), 1, 1)],
    ),
    Record("signal.overlap_and_add", [Call(SIGNALS, step) for step in (1, 4, 6)], [Call(floats(3), 1)]),
    *(
        Record(f"signal.{name}_window", [Call(1), Call(7), Call(np.array(8, "int32")), Call(8, False)])
        for name in ("hann", "hamming")
    ),
    Record("signal.vorbis_window", [Call(8), Call(5)], [Call(8, "int32")]),
    Record("signal.kaiser_window", [Call(8), Call(5, 3.0), Call(1)]),
    Record("signal.kaiser_bessel_derived_window", [Call(8), Call(10, 3.0)]),
    Record(
        "kaiser windows of tensors",
        [Call(np.array(length, "int32"), np.array(4.0)) for length in (2, 7)],
        run=lambda tf, *args: [
            window(*args, tf.float64) for window in (tf.signal.kaiser_window, tf.signal.kaiser_bessel_derived_window)
        ],
    ),
    Record(
        "signal.stft",
        [Call(WAVES, 10, 4), Call(WAVES, np.array(10, "int32"), 4), Call(WAVES, 10, 4, 9, None, pad_end=True)],
    ),
    Record("signal.inverse_stft", [Call(SPECTRA, 7, 3), Call(SPECTRA, 10, 3, 8, None)]),
    Record("signal.inverse_stft_window_fn", [Call(WAVES, 8, 3)], run=round_trip),
    Record(
        "signal.dct",
        [
            *(Call(SIGNALS, kind) for kind in (1, 2, 3, 4)),
            *(Call(SIGNALS, kind, n, norm="ortho") for kind, n in [(2, 9), (3, 5), (4, None)]),
        ],
        [Call(SIGNALS, 5), Call(SIGNALS, 1, norm="ortho"), Call(SIGNALS, n=0)],
    ),
    Record("signal.idct", [Call(SIGNALS), Call(SIGNALS, 3, norm="ortho")]),
    Record("signal.mdct", [Call(WAVES, 8), Call(WAVES, 12, None, True, "ortho")], [Call(WAVES, 6)]),
    Record("signal.inverse_mdct", [Call(SIGNALS), Call(SIGNALS, None, "ortho")]),
    Record(
        "signal.linear_to_mel_weight_matrix",
        [Call(), Call(8, np.array(33, "int32"), 16000, 0.0, 8000.0)],
        [Call(upper_edge_hertz=4001.0), Call(0)],
    ),
    Record("signal.mfccs_from_log_mel_spectrograms", [Call(WAVES)]),
    Record("signal.fftshift", [Call(SPECTRA), Call(SPECTRA, -1)]),
    Record("signal.ifftshift", [Call(SPECTRA), Call(SPECTRA, [1, 2])]),
]
