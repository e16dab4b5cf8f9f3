"""One small Keras export of each kind. `scripts/check_architectures.py` checks the full-size ones."""

import architectures
import numpy as np
import pytest

import rillet

VOCABULARY = 50


def normalized_convolution(layers, x, filters, size, strides=1, activation=None):
    x = layers.Conv2D(filters, size, strides, padding="same", use_bias=False)(x)
    return layers.Activation(activation)(layers.BatchNormalization()(x))


def residual(layers, x):
    x = normalized_convolution(layers, layers.Rescaling(1 / 255)(x), 8, 5, 2, "relu")
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for filters, strides in (8, 1), (16, 2):
        branch = normalized_convolution(
            layers, normalized_convolution(layers, x, filters, 3, strides, "relu"), filters, 3
        )
        shortcut = x if strides == 1 else normalized_convolution(layers, x, filters, 1, strides)
        x = layers.ReLU()(layers.Add()([branch, shortcut]))
    x = layers.Concatenate()([x, layers.AveragePooling2D(3, 1, "same")(x)])
    return layers.Dense(5, "softmax")(layers.GlobalAveragePooling2D()(x))


def squeeze_excite(layers, x):
    x = normalized_convolution(layers, layers.Rescaling(1 / 127.5, -1)(x), 8, 3, 2, "hard_silu")
    for size, strides, activation in (3, 1, "relu6"), (5, 2, "silu"):
        wide = normalized_convolution(layers, x, 24, 1, activation=activation)
        wide = layers.BatchNormalization()(layers.DepthwiseConv2D(size, strides, "same")(wide))
        summary = layers.Conv2D(6, 1, activation="relu")(layers.GlobalAveragePooling2D(keepdims=True)(wide))
        wide = layers.Multiply()([wide, layers.Conv2D(24, 1, activation="hard_sigmoid")(summary)])
        narrow = normalized_convolution(layers, wide, 8, 1)
        x = layers.Add()([x, layers.Dropout(0.1)(narrow)]) if strides == 1 else narrow
    return layers.Dense(5)(layers.Flatten()(layers.SeparableConv2D(4, 3)(x)))


def transformer(layers, tokens):
    x = layers.Embedding(VOCABULARY, 16)(tokens)
    for causal in False, True:
        attended = layers.MultiHeadAttention(2, 8)(x, x, use_causal_mask=causal)
        x = layers.LayerNormalization()(x + attended)
        x = layers.LayerNormalization()(x + layers.Dense(16)(layers.Dense(32, "gelu")(x)))
    return layers.Dense(5)(layers.GlobalAveragePooling1D()(x))


def recurrent(kind):
    def build(layers, tokens):
        x = layers.Embedding(VOCABULARY, 8, "random_normal")(tokens)
        x = layers.Bidirectional(getattr(layers, kind)(12, return_sequences=True))(x, mask=tokens > 0)
        return layers.Dense(5)(layers.Bidirectional(getattr(layers, kind)(6))(x))

    return build


def sentences(generator, count):
    """The last three tokens of the first are padding."""
    tokens = generator.integers(1, VOCABULARY, (count, 11), "int32")
    tokens[0, -3:] = 0
    return tokens


IMAGES = (33, 33, 3), "float32", architectures.images(33)
MODELS = {
    "residual": (residual, *IMAGES),
    "squeeze_excite": (squeeze_excite, *IMAGES),
    "transformer": (transformer, (None,), "int32", sentences),
    "lstm": (recurrent("LSTM"), (None,), "int32", sentences),
    "gru": (recurrent("GRU"), (11,), "int32", sentences),
}


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
@pytest.mark.parametrize("name", MODELS)
def test_export_agrees_with_tensorflow(name, tensorflow, tmp_path):
    keras, (build, shape, dtype, make_inputs) = tensorflow.keras, MODELS[name]
    keras.utils.set_random_seed(0)
    inputs = keras.Input(shape, dtype=dtype)
    model = keras.Model(inputs, build(keras.layers, inputs))
    assert architectures.relative_error(model, make_inputs, tmp_path) < architectures.TOLERANCE


def test_a_stateful_export_carries_its_state_between_calls(tensorflow, tmp_path):
    keras = tensorflow.keras
    keras.utils.set_random_seed(0)
    cells = [getattr(keras.layers, kind)(4, return_sequences=True, stateful=True) for kind in ("LSTM", "GRU")]
    keras.Sequential([keras.Input((2, 3), batch_size=2), *cells]).export(tmp_path, verbose=False)
    models, x = [each.saved_model.load(str(tmp_path)) for each in (rillet, tensorflow)], np.ones((2, 2, 3), "float32")
    mine, theirs = ([model.serve(x).numpy() for _ in range(3)] for model in models)
    assert np.abs(theirs[1] - theirs[0]).max() > 0.01
    np.testing.assert_allclose(mine, theirs, atol=1e-6)
