"""Runs a function with every op on its NumPy kernel, however large."""

import rillet as tf
from rillet._src.core.context import Context, using
from rillet._src.core.kernels import run_checked
from rillet._src.core.tensor import EagerTensor


class _NumPy(Context):
    eager = True

    def execute(self, op, inputs, attrs, name):
        if op.composite:
            return op.expand(inputs, attrs)
        return list(map(EagerTensor, run_checked(op, attrs, [x.array for x in inputs]), attrs.output_dtypes))


def on_numpy(function, *arrays):
    with using(_NumPy()):
        return tf.nest.map_structure(lambda y: y.numpy(), function(*map(tf.constant, arrays)))


def compiled(function, *arrays, known=True):
    """With all sizes compiled in, or none."""
    signature = [tf.TensorSpec(x.shape if known else [None] * x.ndim, x.dtype) for x in arrays]
    return tf.nest.map_structure(lambda y: y.numpy(), tf.function(function, signature, autograph=False)(*arrays))
