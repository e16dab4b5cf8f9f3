"""Keras on rillet, beside Keras on each of its own backends."""

import os
import subprocess
import sys
import tempfile

import numpy as np
from rows import Row

BACKENDS = {"rillet": "tensorflow", "tensorflow": "tensorflow", "jax": "jax", "torch": "torch"}
# For each model: the shape of the data, and the layers before the last.
MODELS = {
    "MLP": ((8192, 64), lambda layers: [layers.Dense(128, "relu"), layers.Dropout(0.2), layers.Dense(64, "relu")]),
    "LSTM": ((1024, 32, 16), lambda layers: [layers.LSTM(64)]),
    "CNN": (
        (1024, 28, 28, 1),
        lambda layers: [
            layers.Conv2D(32, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(64, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
        ],
    ),
}
SCRIPT = """
import keras
import numpy as np

x = np.random.default_rng(0).normal(size=(4096, 20)).astype("float32")
y = (x[:, :5].sum(1) > 0).astype("int32")
model = keras.Sequential([keras.Input([20]), keras.layers.Dense(64, "relu"), keras.layers.Dense(2, "softmax")])
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x, y, epochs=5, validation_split=0.2, verbose=2)
assert (model.predict(x, verbose=0).argmax(1) == y).mean() > 0.9
"""


def compiled(contender, name):
    """A model with the same weights on every backend, and its data."""
    os.environ["KERAS_BACKEND"] = BACKENDS[contender]
    if contender == "rillet":
        import rillet

        rillet.install_as_tensorflow()
    import keras

    shape, hidden = MODELS[name]
    random = np.random.default_rng(0)
    model = keras.Sequential([keras.Input(shape[1:]), *hidden(keras.layers), keras.layers.Dense(10, "softmax")])
    model.set_weights([random.normal(0, 0.05, weight.shape) for weight in model.weights])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model, random.normal(size=shape).astype(np.float32), random.integers(0, 10, shape[0])


def fitting(contender, name):
    model, x, y = compiled(contender, name)
    return lambda: model.fit(x, y, batch_size=32, verbose=0).history["loss"]


def predicting(contender, name):
    model, x, _ = compiled(contender, name)
    return lambda: model.predict(x[:1], verbose=0)


def running_script(contender, cached):
    command = [sys.executable, *(["-m", "rillet", "exec"] if contender == "rillet" else []), "-c", SCRIPT]
    folder = tempfile.TemporaryDirectory()

    def run():
        settings = {"KERAS_BACKEND": BACKENDS[contender], "RILLET_CACHE": folder.name if cached else ""}
        subprocess.run(command, env=os.environ | settings, check=True, capture_output=True)

    if cached and contender == "rillet":
        run()
    return run


def contenders(setup, *arguments):
    return {name: lambda name=name: setup(name, *arguments) for name in BACKENDS}


# Each backend shuffles and drops out in its own way, so an epoch's losses are only near each other.
ROWS = [
    Row("fit an MLP, one epoch", contenders(fitting, "MLP"), aim=2.0, tolerance=0.02),
    Row("fit an LSTM, one epoch", contenders(fitting, "LSTM"), aim=2.0, tolerance=0.02),
    Row("fit a CNN, one epoch", contenders(fitting, "CNN"), aim=1.3, tolerance=0.02),
    Row("predict one row", contenders(predicting, "MLP"), aim=5.0),
    Row("a short training script", contenders(running_script, False), aim=2.0),
    Row("a short training script, cache warm", contenders(running_script, True), aim=2.0),
]
