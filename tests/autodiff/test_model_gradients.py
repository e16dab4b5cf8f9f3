"""Real models are trained as on TensorFlow, which then reads the result."""

import numpy as np
import pytest

import rillet


def loss_and_gradients(tf, model, inputs):
    function = model.signatures["serving_default"]
    with tf.GradientTape() as tape:
        outputs = function(**{name: tf.constant(array) for name, array in inputs.items()})
        loss = tf.add_n([tf.reduce_mean(tf.square(output - 0.3)) for output in outputs.values()])
    weights = list(model.trainable_variables)
    return loss, weights, [tf.convert_to_tensor(grad) for grad in tape.gradient(loss, weights)]


@pytest.mark.parametrize("name", ["basic-pitch", "icu-thai-lstm", "tfnet-mlp"])
def test_fine_tuning(name, shared, tensorflow, tmp_path, monkeypatch):
    def add_slot(self, var, slot_name):
        return tensorflow.Variable(tensorflow.zeros_like(var))

    # Without `tf_keras`, TensorFlow cannot load the optimizers of Keras 2.
    trackable = tensorflow.__internal__.tracking.AutoTrackable
    monkeypatch.setattr(trackable, "add_slot", add_slot, raising=False)
    folder = shared / "models" / name
    inputs, model = dict(np.load(folder / "inputs.npz")), rillet.saved_model.load(folder / "model")
    _, theirs, wanted = loss_and_gradients(tensorflow, tensorflow.saved_model.load(str(folder / "model")), inputs)
    first, weights, gradients = loss_and_gradients(rillet, model, inputs)
    assert [weight.name for weight in weights] == [weight.name for weight in theirs] != []
    largest = max(np.abs(gradient).max() for gradient in wanted)
    for got, expected in zip(gradients, wanted):
        np.testing.assert_allclose(got, expected, atol=2e-4 * np.abs(expected).max() + 1e-6 * largest)
    for _ in range(2):
        for weight, gradient in zip(weights, gradients):
            weight.assign_sub(gradient * (1e-3 / largest))
        loss, _, gradients = loss_and_gradients(rillet, model, inputs)
    assert loss < first
    monkeypatch.undo()
    rillet.saved_model.save(model, tmp_path, signatures=model.signatures)
    reloaded = tensorflow.saved_model.load(str(tmp_path))
    outputs = reloaded.signatures["serving_default"](**inputs)
    for key, output in model.signatures["serving_default"](**inputs).items():
        np.testing.assert_allclose(outputs[key], output, atol=2e-4 * np.abs(output).max())
