"""Well-known architectures with random weights, as Keras exports them with an unknown batch size."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

NAMES = ["ResNet50", "MobileNetV2", "EfficientNetB0", "BERT"]


def bert(keras, length=128, width=768, heads=12, depth=12):
    layers = keras.layers
    tokens = keras.Input((length,), dtype="int32")
    x = layers.LayerNormalization()(layers.Embedding(30522, width)(tokens))
    for _ in range(depth):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(heads, width // heads)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(width)(layers.Dense(4 * width, activation="gelu")(x)))
    return keras.Model(tokens, x)


def export(name, folder):
    sys.path[:0] = [str(Path(__file__).parents[2] / "tests")]
    import architectures
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    generator = np.random.default_rng(0)
    if name == "BERT":
        model, inputs = bert(keras), generator.integers(0, 30522, (16, 128), np.int32)
    else:
        model, inputs = getattr(keras.applications, name)(weights=None), architectures.images(224)(generator, 16)
    architectures.randomize(model, inputs[:4], generator)
    model.export(f"{folder}/model", verbose=False)
    [key] = tf.saved_model.load(f"{folder}/model").signatures["serving_default"].structured_input_signature[1]
    np.savez(f"{folder}/inputs.npz", **{key: inputs})
    case = {"format": "saved_model", "path": "model", "tags": ["serve"], "signature": "serving_default"}
    Path(folder, "case.json").write_text(json.dumps(case))


def exported(name):
    folder = Path(os.environ["BENCHMARK_FOLDER"], name)
    if not (folder / "case.json").exists():
        subprocess.run([sys.executable, __file__, name, str(folder)], check=True, capture_output=True)
    return folder


if __name__ == "__main__":
    del sys.path[0]  # This file would hide the tests' module of the same name.
    export(*sys.argv[1:])
else:
    from peers import Model
    from rows import Row

    ROWS = [
        Row(f"{name}, batch {batch}", Model(name, functools.partial(exported, name), batch).contenders(), aim=2)
        for name in NAMES
        for batch in (1, 16)
    ]
