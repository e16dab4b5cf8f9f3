"""A few ops of every family: eager and traced, on small and large inputs, in each dtype that suits them.

A row is named `family op dtype size mode`. Results are read as NumPy arrays in row-major order, so a view is paid for.
"""

import gc
import itertools

import numpy as np
from rows import Row, like_tensorflow

SIDES = {"small": 16, "large": 512}
FLOATS, NUMBERS = ["float32", "float64"], ["float32", "float64", "int32"]
SINGLE, TEXT = ["float32"], ["string"]


class Inputs:
    """Inputs by name, most of them with `side * side` elements."""

    def __init__(self, side, dtype):
        self.side, self.dtype, self.random = side, dtype, np.random.default_rng(0)

    def numbers(self, *shape):
        return (self.random.uniform(0.01, 1, shape) * (1000 if self.dtype == "int32" else 1)).astype(self.dtype)

    def x(self):
        return self.numbers(self.side, self.side)

    y = x

    def flat(self):
        return self.x().ravel()

    def row(self):
        return self.numbers(self.side)

    def ordered(self):
        return np.sort(self.x())

    def mask(self):
        return self.random.random((self.side, self.side)) < 0.3

    def ids(self):
        return self.random.integers(0, self.side, self.side, np.int32)

    def runs(self):
        return np.sort(self.ids())

    def bins(self):
        return self.random.integers(0, self.side, self.side**2, np.int32)

    def pairs(self):
        return np.argwhere(self.mask())

    def entries(self):
        """One for each of `pairs`, when that comes first."""
        return self.numbers(len(Inputs(self.side, self.dtype).pairs()))

    def square(self):
        """Positive definite."""
        root = self.numbers(self.side // 2, self.side // 2)
        return root @ root.T / self.side + np.eye(len(root), dtype=self.dtype)

    def maps(self):
        return self.numbers(1, self.side // 4, self.side // 4, 16)

    def filters(self):
        return self.numbers(3, 3, 16, 16)

    def image(self):
        return self.numbers(1, self.side // 2, self.side // 2, 3)

    def boxes(self):
        corners = self.numbers(self.side, 2)
        return np.hstack([corners, corners + self.numbers(self.side, 2) / 4])

    def words(self):
        return np.array([b"%d" % n for n in self.random.integers(0, 10**5, self.side**2 // 16)], object)

    def lines(self):
        return np.array([b" ".join(words) for words in self.words().reshape(-1, 8)], object)

    def seed(self):
        return np.array([1, 2], np.int32)


def sparse(tf, pairs, entries, x):
    return tf.SparseTensor(pairs, entries, x.shape)


# The parameters after `tf` name the inputs.
OPS = {
    "elementwise add": (NUMBERS, lambda tf, x, y: x + y),
    "elementwise broadcast": (NUMBERS, lambda tf, x, row: x * row),
    "elementwise select": (NUMBERS, lambda tf, mask, x, y: tf.where(mask, x, y)),
    "elementwise floormod": (NUMBERS, lambda tf, x, y: x % y),
    "elementwise cast": (NUMBERS, lambda tf, x: tf.cast(x, tf.int64)),
    "special exp": (FLOATS, lambda tf, x: tf.exp(x)),
    "special sin": (FLOATS, lambda tf, x: tf.sin(x)),
    "special pow": (FLOATS, lambda tf, x, y: x**y),
    "special atan2": (FLOATS, lambda tf, x, y: tf.atan2(x, y)),
    "special erf": (FLOATS, lambda tf, x: tf.math.erf(x)),
    "special lgamma": (FLOATS, lambda tf, x: tf.math.lgamma(x)),
    "reductions sum": (NUMBERS, lambda tf, x: tf.reduce_sum(x)),
    "reductions max": (NUMBERS, lambda tf, x: tf.reduce_max(x, 0)),
    "reductions argmax": (NUMBERS, lambda tf, x: tf.argmax(x, 1)),
    "reductions logsumexp": (FLOATS, lambda tf, x: tf.reduce_logsumexp(x, 1)),
    "scans cumsum": (NUMBERS, lambda tf, x: tf.cumsum(x, 1)),
    "scans cumprod": (FLOATS, lambda tf, x: tf.math.cumprod(x + 0.5, 0)),
    "segments sum": (NUMBERS, lambda tf, x, runs: tf.math.segment_sum(x, runs)),
    "segments unsorted_sum": (NUMBERS, lambda tf, x, ids: tf.math.unsorted_segment_sum(x, ids, x.shape[0])),
    "segments unsorted_max": (SINGLE, lambda tf, flat, bins: tf.math.unsorted_segment_max(flat, bins, 512)),
    "segments bincount": (["int32"], lambda tf, bins: tf.math.bincount(bins)),
    "movement transpose": (NUMBERS, lambda tf, x: tf.transpose(x)),
    "movement concat": (NUMBERS, lambda tf, x, y: tf.concat([x, y], 1)),
    "movement pad": (SINGLE, lambda tf, x: tf.pad(x, [[1, 1], [2, 2]])),
    "movement slice": (SINGLE, lambda tf, x: x[1:, ::2]),
    "movement tile": (SINGLE, lambda tf, x: tf.tile(x, [1, 2])),
    "movement reverse": (SINGLE, lambda tf, x: tf.reverse(x, [1])),
    "movement one_hot": (["int32"], lambda tf, ids: tf.one_hot(ids, ids.shape[0])),
    "indexing gather": (NUMBERS, lambda tf, x, ids: tf.gather(x, ids)),
    "indexing gather_nd": (SINGLE, lambda tf, x, pairs: tf.gather_nd(x, pairs)),
    "indexing scatter_nd": (NUMBERS, lambda tf, pairs, entries, x: tf.scatter_nd(pairs, entries, x.shape)),
    "indexing scatter_update": (SINGLE, lambda tf, pairs, entries, x: tf.tensor_scatter_nd_update(x, pairs, entries)),
    "indexing boolean_mask": (SINGLE, lambda tf, x, mask: tf.boolean_mask(x, mask)),
    "searching where": (["bool"], lambda tf, mask: tf.where(mask)),
    "searching unique": (NUMBERS, lambda tf, flat: tf.unique(flat)),
    "searching top_k": (NUMBERS, lambda tf, x: tf.math.top_k(x, 5).values),
    "searching sort": (NUMBERS, lambda tf, x: tf.sort(x)),
    "searching searchsorted": (SINGLE, lambda tf, ordered, x: tf.searchsorted(ordered, x)),
    "nn softmax": (FLOATS, lambda tf, x: tf.nn.softmax(x)),
    "nn gelu": (SINGLE, lambda tf, x: tf.nn.gelu(x)),
    "nn cross_entropy": (SINGLE, lambda tf, ids, x: tf.nn.sparse_softmax_cross_entropy_with_logits(ids, x)),
    "nn conv2d": (FLOATS, lambda tf, maps, filters: tf.nn.conv2d(maps, filters, 1, "SAME")),
    "nn max_pool": (FLOATS, lambda tf, maps: tf.nn.max_pool2d(maps, 2, 2, "VALID")),
    "linalg matmul": (NUMBERS, lambda tf, x, y: x @ y),
    "linalg einsum": (SINGLE, lambda tf, x, y: tf.einsum("ij,ij->i", x, y)),
    "linalg cholesky": (FLOATS, lambda tf, square: tf.linalg.cholesky(square)),
    "linalg solve": (FLOATS, lambda tf, square: tf.linalg.solve(square, square)),
    "signal rfft": (FLOATS, lambda tf, x: tf.signal.rfft(x)),
    "signal stft": (SINGLE, lambda tf, flat: tf.signal.stft(flat, 128, 64)),
    "image resize": (SINGLE, lambda tf, image: tf.image.resize(image, [image.shape[1] * 3 // 2] * 2)),
    "image rgb_to_hsv": (FLOATS, lambda tf, image: tf.image.rgb_to_hsv(image)),
    "image suppression": (SINGLE, lambda tf, boxes, row: tf.image.non_max_suppression(boxes, row, 100)),
    "strings hash": (TEXT, lambda tf, words: tf.strings.to_hash_bucket_fast(words, 1000)),
    "strings split": (TEXT, lambda tf, lines: tf.strings.split(lines).values),
    "strings join": (TEXT, lambda tf, words: tf.strings.join([words, words], "-")),
    "strings to_number": (TEXT, lambda tf, words: tf.strings.to_number(words)),
    "strings equal": (TEXT, lambda tf, words: tf.equal(words, "7")),
    "random uniform": (FLOATS, lambda tf, seed, x: tf.random.stateless_uniform(x.shape, seed, dtype=x.dtype)),
    "random normal": (FLOATS, lambda tf, seed, x: tf.random.stateless_normal(x.shape, seed, dtype=x.dtype)),
    "sparse to_dense": (NUMBERS, lambda tf, pairs, entries, x: tf.sparse.to_dense(sparse(tf, pairs, entries, x))),
    "sparse matmul": (
        FLOATS,
        lambda tf, pairs, entries, x: tf.sparse.sparse_dense_matmul(sparse(tf, pairs, entries, x), x),
    ),
    "sparse segment_mean": (FLOATS, lambda tf, x, ids, runs: tf.sparse.segment_mean(x, ids, runs)),
}


def timed(op, dtype, side, traced):
    def setup(tf):
        code, source = op.__code__, Inputs(side, dtype)
        inputs = [tf.constant(getattr(source, name)()) for name in code.co_varnames[1 : code.co_argcount]]

        def eager(*tensors):
            return op(tf, *tensors)

        def run():
            results = function(*inputs)
            return [np.asarray(y.numpy(), order="C") for y in (results if isinstance(results, tuple) else [results])]

        function = tf.function(eager, autograph=False) if traced else eager
        gc.freeze()  # Or the collection after each row would take longer than the row.
        return run

    return like_tensorflow(setup)


ROWS = [
    Row(f"{name} {dtype} {size} {mode}", timed(op, dtype, SIDES[size], mode == "traced"), aim=0.8)
    for name, (dtypes, op) in OPS.items()
    for dtype, size, mode in itertools.product(dtypes, SIDES, ["eager", "traced"])
]
