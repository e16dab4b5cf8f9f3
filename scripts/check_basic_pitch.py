"""Checks that the unmodified `basic-pitch` package finds the same notes on rillet as on TensorFlow.

    python -m venv pitch
    pitch/bin/pip install --no-deps basic-pitch
    pitch/bin/pip install ".[keras]" librosa mir_eval pretty_midi resampy scikit-learn
    python scripts/check_basic_pitch.py pitch/bin/python [WAV]

Run it with a Python that has TensorFlow. That computes the model's outputs for the reference, and everything else runs
in the other environment.
"""

import csv
import subprocess
import sys
import tempfile
import wave
from pathlib import Path

import numpy as np

RATE = 22050
# Transcribes with a model whose outputs come from a file, or that notes its inputs if there is no such file yet.
REFERENCE = """
import os, sys
import numpy as np
from basic_pitch import ICASSP_2022_MODEL_PATH, inference

audio, folder = sys.argv[1:]
known = np.load(f"{folder}/outputs.npz") if os.path.exists(f"{folder}/outputs.npz") else None
windows = []

class Recorded(inference.Model):
    def predict(self, x):
        windows.append(x)
        return super().predict(x) if known is None else {key: known[key][len(windows) - 1] for key in known}

inference.save_note_events(inference.predict(audio, Recorded(ICASSP_2022_MODEL_PATH))[2], f"{folder}/expected.csv")
np.savez(f"{folder}/inputs.npz", windows=windows, model=str(ICASSP_2022_MODEL_PATH))
"""


def write_melody(path):
    """Plucked notes, two at a time."""
    time = np.arange(RATE // 2) / RATE

    def note(pitch):
        frequency = 440 * 2 ** ((pitch - 69) / 12)
        return sum(np.sin(2 * np.pi * frequency * n * time) / n**2 for n in (1, 2, 3)) * np.exp(-4 * time)

    samples = np.concatenate([note(pitch) + note(pitch - 17) for pitch in (60, 62, 64, 65, 67, 69, 71, 72, 67, 64)])
    with wave.open(str(path), "wb") as stream:
        stream.setparams((1, 2, RATE, 0, "NONE", ""))
        stream.writeframes((samples * 8000).astype("<i2").tobytes())


def main(python, audio=None):
    import tensorflow as tf

    def run(*arguments):
        subprocess.run([python, "-m", "rillet", "exec", *arguments], check=True)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if audio is None:
            write_melody(audio := folder / "melody.wav")
        run("-m", "basic_pitch.predict", folder, audio, "--save-note-events")
        run("-c", REFERENCE, audio, folder)
        inputs = np.load(folder / "inputs.npz")
        model = tf.saved_model.load(str(inputs["model"]))
        outputs = [model(window) for window in inputs["windows"]]
        np.savez(folder / "outputs.npz", **{key: [each[key] for each in outputs] for key in outputs[0]})
        run("-c", REFERENCE, audio, folder)
        paths = next(folder.glob("*_basic_pitch.csv")), folder / "expected.csv"
        found, expected = [list(csv.reader(path.read_text().splitlines()))[1:] for path in paths]
    same = sum(note in expected for note in found)
    print(
        f"{len(found)} notes on rillet, {len(expected)} on TensorFlow; {same} agree in time, pitch, velocity and bend."
    )
    return not 0 < same == len(found) == len(expected)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
