"""From the start of a process to its first result, new shapes, and calls beside other work."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from rows import Row, Unavailable, like_tensorflow

MODELS = Path(__file__).parents[3] / "shared/models"
FIRST_RESULT = """
import sys
import numpy as np
import {module} as tf

path, inputs = sys.argv[1] + "/model", np.load(sys.argv[1] + "/inputs.npz")
if {session}:
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], path).signature_def["serving_default"]
        feeds = {{signature.inputs[key].name: value for key, value in inputs.items()}}
        session.run([output.name for output in signature.outputs.values()], feeds)
else:
    tf.saved_model.load(path).signatures["serving_default"](**{{k: tf.constant(v) for k, v in inputs.items()}})
"""


def process(script, *args, cache=None):
    """Runs Python, with a cache that is new each time unless one is given."""

    def run():
        with tempfile.TemporaryDirectory() as folder:
            environment = {**os.environ, "RILLET_CACHE": cache or folder}
            subprocess.run([sys.executable, "-c", script, *args], env=environment, check=True, capture_output=True)

    return run


def first_result(name, warm, aim):
    def contender(module):
        def setup():
            if not (MODELS / name).exists():
                raise Unavailable("there is no ../shared/models")
            # TensorFlow cannot load a Keras 2 optimizer's slots as objects, and a session is its quicker way in.
            script = FIRST_RESULT.format(module=module, session=module == "tensorflow")
            return process(script, MODELS / name, cache=warm and os.path.join(os.environ["BENCHMARK_FOLDER"], "cache"))

        return setup

    title = f"{name}: process start to result, {'warm' if warm else 'empty'} cache"
    return Row(title, {module: contender(module) for module in ("rillet", "tensorflow")}, aim)


def new_shapes(signature):
    """A new function for each run, with constants of its own, so that nothing compiled earlier serves it."""

    def setup(tf):
        random = np.random.default_rng(0)
        inputs = [random.standard_normal((4, length, 64), np.float32) for length in range(2, 202)]
        matrices = [tf.Variable(random.standard_normal((64, 64), np.float32) / 8) for _ in range(4)]

        def run():
            scale = random.uniform(0.1, 0.2)

            def attend(x):
                q, k, v = (x @ matrix for matrix in matrices[:3])
                return tf.reduce_mean(
                    tf.nn.relu(tf.nn.softmax(tf.matmul(q, k, transpose_b=True) * scale) @ v @ matrices[3]), 1
                )

            function = tf.function(attend, signature and [tf.TensorSpec([None, None, 64])])
            return [function(x).numpy() for x in inputs]

        return run

    return Row(
        f"200 sequence lengths, compiling included, {'one signature' if signature else 'a trace each'}",
        like_tensorflow(setup),
    )


ROWS = [
    Row(
        "import", {module: lambda module=module: process(f"import {module}") for module in ("rillet", "tensorflow")}, 10
    ),
    *(first_result(name, warm, 10 if warm else 2) for name in ("basic-pitch", "dtln") for warm in (True, False)),
    new_shapes(True),
    new_shapes(None),
]
