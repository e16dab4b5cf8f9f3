"""Exports a Keras model with TensorFlow, and compares rillet's results on the export with TensorFlow's."""

import numpy as np

import rillet

BATCH_SIZES = (1, 3)
# Of how much outputs differ between examples, so that a model which ignores its input cannot pass.
TOLERANCE = 1e-3


def randomize(model, inputs, generator):
    """Gives the weights that start as constants random values, and batch norm the statistics of `inputs`.

    With their initial statistics, deep models shrink the input away, and would agree whatever their layers did.
    """
    for weight in model.weights:
        value = weight.numpy()
        if value.dtype.kind == "f" and np.ptp(value) == 0:
            weight.assign(value + generator.uniform(-0.1, 0.1, value.shape))
    norms = [layer for layer in model.layers if hasattr(layer, "moving_variance")]
    for layer in norms:
        layer.momentum = 0.0
    if norms:
        model(inputs, training=True)
    for layer in norms:
        variance = layer.moving_variance.numpy()
        layer.moving_variance.assign(variance + variance.mean() * generator.uniform(0.1, 0.5, variance.shape))


def relative_error(model, make_inputs, folder):
    """The largest difference over `BATCH_SIZES`. `make_inputs(generator, batch_size)` gives the model's one input."""
    import tensorflow

    generator = np.random.default_rng(0)
    randomize(model, make_inputs(generator, 8), generator)
    model.export(str(folder), verbose=False)
    theirs, mine = (tf.saved_model.load(str(folder)) for tf in (tensorflow, rillet))
    batches = [make_inputs(generator, size) for size in BATCH_SIZES]
    wanted = np.concatenate([theirs.serve(tensorflow.constant(batch)) for batch in batches])
    got = np.concatenate([mine.serve(rillet.constant(batch)) for batch in batches])
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    return np.abs(got - wanted).max() / np.ptp(wanted, axis=0).max()


def images(size):
    """Makes noisy images with pixels in [0, 255], each around a colour of its own."""

    def make(generator, count):
        colours = generator.uniform(0, 128, (count, 1, 1, 3))
        return (colours + generator.uniform(0, 127, (count, size, size, 3))).astype("float32")

    return make
