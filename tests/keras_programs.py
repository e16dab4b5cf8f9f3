"""Programs written for TensorFlow and Keras. As a script, this runs them all on rillet and stores their results."""

import pickle
import sys

import numpy as np

RANDOM = np.random.default_rng(0)
IMAGES, TOKENS = RANDOM.random((24, 6, 6, 2), np.float32), RANDOM.integers(1, 9, (24, 4), np.int32)
LABELS = RANDOM.integers(0, 3, 24)
TEXTS = ["The cat sat.", "A dog, a cat", "dog dog bird", "the end"]
LOSS = "sparse_categorical_crossentropy"


def convolutional(tf, folder):
    layers = tf.keras.layers
    hidden = [layers.Conv2D(4, 3, use_bias=False), layers.BatchNormalization(), layers.ReLU(), layers.MaxPooling2D()]
    model = tf.keras.Sequential([*hidden, layers.Flatten(), layers.Dropout(0.3), layers.Dense(3, "softmax")])
    model.compile(tf.optimizers.Adam(0.01), LOSS, metrics=["accuracy"])
    history = model.fit(IMAGES, LABELS, batch_size=10, epochs=3, verbose=0).history
    model.save(f"{folder}/model.keras")
    model.export(f"{folder}/exported")
    tf.train.Checkpoint(model=model).write(f"{folder}/checkpoint")
    loaded = tf.keras.models.load_model(f"{folder}/model.keras")
    return {"loss": history["loss"], "weights": model.get_weights(), "outputs": loaded.predict(IMAGES, verbose=0)}


def recurrent(tf, folder):
    layers = tf.keras.layers
    tokens = tf.keras.Input([4], dtype="int32")
    states = layers.LSTM(5, return_sequences=True)(layers.Embedding(9, 4)(tokens))
    attended = layers.MultiHeadAttention(2, 3)(states, states)
    model = tf.keras.Model(tokens, layers.Dense(3)(layers.GRU(4)(states + attended)))
    model.compile(tf.optimizers.Adagrad(0.1), tf.losses.SparseCategoricalCrossentropy(from_logits=True))
    batches = tf.data.Dataset.from_tensor_slices((TOKENS, LABELS)).batch(8, drop_remainder=True)
    return model.fit(batches, epochs=3, shuffle=False, verbose=0).history["loss"], model.get_weights()


def preprocessing(tf, folder):
    layers = tf.keras.layers
    words = layers.TextVectorization(output_sequence_length=4)
    words.adapt(TEXTS)
    augmented = tf.data.Dataset.from_tensor_slices(IMAGES).batch(12).map(layers.RandomFlip(seed=1))
    weighted = layers.TextVectorization(output_mode="tf_idf", ngrams=2)
    weighted.adapt(TEXTS)
    return words(TEXTS), weighted(TEXTS), list(augmented)


def saving(tf, folder):
    def build():
        return tf.keras.Sequential([tf.keras.layers.Dense(3), tf.keras.layers.Dense(2)])

    model, unbuilt, x = build(), build(), tf.constant(IMAGES[:, 0, 0])
    model(x)
    tf.train.Checkpoint(model=unbuilt).restore(tf.train.Checkpoint(model=model).save(f"{folder}/late"))
    tf.saved_model.save(model, f"{folder}/saved")
    holder = tf.keras.Model()
    holder._wrapped, holder._self_attention, holder.built = model, unbuilt, True
    holder.save_weights(f"{folder}/private.weights.h5")
    shape = tf.keras.utils.serialize_keras_object(x.shape)
    return unbuilt(x), tf.saved_model.load(f"{folder}/saved").signatures["serving_default"](x), shape


def operations(tf, folder):
    ops, x = tf.keras.ops, tf.constant(IMAGES[0, :3, :3, 0])
    sparse = tf.sparse.from_dense(x * ops.cast(x > 0.5, "float32"))
    return [
        ops.slice_update(x, (1, 2), ops.ones((2, 2))),
        ops.select([x > 0.7, x > 0.3], [x, -x], 5),
        tf.sparse.to_dense(ops.matmul(sparse, sparse)),
        tf.scatter_nd(tf.constant([[1]], tf.int64), [2.0], (tf.shape(x)[0],)),
        ops.image.gaussian_blur(IMAGES[:1]) if hasattr(ops.image, "gaussian_blur") else 0,  # From Keras 3.9.
        ops.cond(x[0, 0] > 0, lambda: x, lambda: -x),
    ]


def sparse_inputs(tf, folder):
    model = tf.keras.Sequential([tf.keras.Input([4], sparse=True), tf.keras.layers.Dense(3)])
    model.compile(tf.optimizers.Adam(0.1), "mse")
    model.fit(tf.sparse.from_dense(np.float32(TOKENS % 3)), IMAGES[:, 0, :3, 0], 12, 2, verbose=0, shuffle=False)
    return model.get_weights()


def own_steps(tf, folder):
    model = tf.keras.Sequential([tf.keras.Input([2]), tf.keras.layers.Dense(3)])
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model(IMAGES[:, 0, 0]) ** 2)
    pairs = zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    tf.compat.v1.train.GradientDescentOptimizer(0.1).apply_gradients(pairs)
    return model.get_weights()


PROGRAMS = [convolutional, recurrent, preprocessing, saving, operations, sparse_inputs, own_steps]


def results(tf, folder):
    def run(program):
        tf.keras.utils.set_random_seed(1)
        return tf.nest.map_structure(np.array, program(tf, folder))

    return {program.__name__: run(program) for program in PROGRAMS}


if __name__ == "__main__":
    import rillet

    with open(f"{sys.argv[1]}/results", "wb") as stream:
        pickle.dump(results(rillet, sys.argv[1]), stream)
