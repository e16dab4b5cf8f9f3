"""How much of a one-row `predict` is Keras's own Python, which no back end can save.

It times the call on rillet, and again after every TensorFlow function that the call uses has been made to do nothing.
Keras's three dataset functions still run, as they must on any back end that traces them.
"""

import statistics
import time

import numpy as np
from suites.keras import compiled


def median_microseconds(call, count=3000):
    def once():
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    return 1e6 * statistics.median([once() for _ in range(count)])


def empty_tensorflow(tf, model, row):
    tensor, result = tf.constant(row), model(row)

    def same(*args, **kwargs):
        return nothing

    class Nothing:
        __iter__ = range = from_tensors = from_tensor_slices = concatenate = prefetch = with_options = repeat = same
        zip = staticmethod(same)

        def map(self, function, num_parallel_calls=None):
            function(*[tensor] * function.__code__.co_argcount)
            return self

        flat_map = map

        def __next__(self):
            return tensor

    nothing = Nothing()
    nothing.experimental_optimization = nothing.experimental_distribute = nothing
    tf.data.Dataset, tf.data.Options = nothing, same
    tf.range = tf.slice = tf.reshape = tf.gather = lambda *args, **kwargs: tensor
    type(tf.distribute.get_strategy()).experimental_distribute_dataset = same
    model.predict_function = lambda data: result


def main():
    model, x, _ = compiled("rillet", "MLP")
    import tensorflow as tf

    row = np.array(x[:1])
    whole = median_microseconds(lambda: model.predict(row, verbose=0))
    empty_tensorflow(tf, model, row)
    floor = median_microseconds(lambda: model.predict(row, verbose=0))
    print(f"predict on one row: {whole:.0f} us, of which Keras {floor:.0f} us and rillet {whole - floor:.0f} us")


if __name__ == "__main__":
    main()
