"""A few ops of every family: eager and traced, on small, medium and large inputs, in each dtype that suits them.

A row is named `family op dtype size mode`. Results are read as NumPy arrays in row-major order, so a view is paid for.
"""

import gc
import itertools

import numpy as np
from rows import Row, like_tensorflow

SIDES = {"small": 16, "medium": 136, "large": 512}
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

    def wide(self):
        return self.random.normal(size=(self.side, self.side)).astype(self.dtype)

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
        return np.array([b"%d" % n for n in self.random.integers(0, 10**5, self.side**2 // 128 * 8)], object)

    def lines(self):
        return np.array([b" ".join(words) for words in self.words().reshape(-1, 8)], object)

    def squares(self):
        """Many small ones."""
        roots = self.numbers(self.side**2 // 64, 4, 4)
        return roots @ roots.mT + np.eye(4, dtype=self.dtype)

    def splits(self):
        """Of `flat`."""
        return np.r_[0, np.sort(self.bins()[: self.side * 4]) * self.side, self.side**2]

    def seed(self):
        return np.array([1, 2], np.int32)


def sparse(tf, pairs, entries, x):
    return tf.SparseTensor(pairs, entries, x.shape)


def ragged(tf, flat, splits):
    return tf.RaggedTensor.from_row_splits(flat, splits, validate=False)


def gradient(tf, function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x, y)


# The parameters after `tf` name the inputs.
OPS = {
    "elementwise add": (NUMBERS, lambda tf, x, y: x + y),
    "elementwise broadcast": (NUMBERS, lambda tf, x, row: x * row),
    "elementwise select": (NUMBERS, lambda tf, mask, x, y: tf.where(mask, x, y)),
    "elementwise floormod": (NUMBERS, lambda tf, x, y: x % y),
    "elementwise cast": (NUMBERS, lambda tf, x: tf.cast(x, tf.int64)),
    "elementwise compare": (NUMBERS, lambda tf, x, y: x < y),
    "elementwise clip": (NUMBERS, lambda tf, x: tf.clip_by_value(x, 0, 1)),
    "elementwise bitwise": (["int32"], lambda tf, x, y: tf.bitwise.bitwise_xor(x, y)),
    "elementwise complex": (SINGLE, lambda tf, x, y: tf.abs(tf.complex(x, y))),
    "special exp": (FLOATS, lambda tf, x: tf.exp(x)),
    "special sin": (FLOATS, lambda tf, x: tf.sin(x)),
    "special pow": (FLOATS, lambda tf, x, y: x**y),
    "special atan2": (FLOATS, lambda tf, x, y: tf.atan2(x, y)),
    "special erf": (FLOATS, lambda tf, wide: tf.math.erf(wide)),
    "special lgamma": (FLOATS, lambda tf, x: tf.math.lgamma(x)),
    "special digamma": (FLOATS, lambda tf, x: tf.math.digamma(x)),
    "special tanh": (FLOATS, lambda tf, x: tf.tanh(x)),
    "special softplus": (FLOATS, lambda tf, x: tf.math.softplus(x)),
    "special atan": (SINGLE, lambda tf, x: tf.atan(x)),
    "special erfinv": (SINGLE, lambda tf, x: tf.math.erfinv(x)),
    "special bessel": (SINGLE, lambda tf, x: tf.math.bessel_i0e(x)),
    "special igamma": (SINGLE, lambda tf, x, y: tf.math.igamma(x, y)),
    "reductions sum": (NUMBERS, lambda tf, x: tf.reduce_sum(x)),
    "reductions max": (NUMBERS, lambda tf, x: tf.reduce_max(x, 0)),
    "reductions argmax": (NUMBERS, lambda tf, x: tf.argmax(x, 1)),
    "reductions logsumexp": (FLOATS, lambda tf, x: tf.reduce_logsumexp(x, 1)),
    "reductions moments": (FLOATS, lambda tf, maps: tf.nn.moments(maps, [0, 1, 2])),
    "reductions any": (["bool"], lambda tf, mask: tf.reduce_any(mask, 0)),
    "scans cumsum": (NUMBERS, lambda tf, x: tf.cumsum(x, 1)),
    "scans cumprod": (FLOATS, lambda tf, x: tf.math.cumprod(x + 0.5, 0)),
    "scans logsumexp": (SINGLE, lambda tf, x: tf.math.cumulative_logsumexp(x, 1)),
    "segments sum": (NUMBERS, lambda tf, x, runs: tf.math.segment_sum(x, runs)),
    "segments unsorted_sum": (NUMBERS, lambda tf, x, ids: tf.math.unsorted_segment_sum(x, ids, x.shape[0])),
    "segments unsorted_max": (SINGLE, lambda tf, flat, bins: tf.math.unsorted_segment_max(flat, bins, 512)),
    "segments bincount": (["int32"], lambda tf, bins: tf.math.bincount(bins)),
    "segments max": (NUMBERS, lambda tf, x, runs: tf.math.segment_max(x, runs)),
    "segments histogram": (SINGLE, lambda tf, x: tf.histogram_fixed_width(x, [0.0, 1.0], 16)),
    "movement transpose": (NUMBERS, lambda tf, x: tf.transpose(x)),
    "movement concat": (NUMBERS, lambda tf, x, y: tf.concat([x, y], 1)),
    "movement pad": (SINGLE, lambda tf, x: tf.pad(x, [[1, 1], [2, 2]])),
    "movement slice": (SINGLE, lambda tf, x: x[1:, ::2]),
    "movement tile": (SINGLE, lambda tf, x: tf.tile(x, [1, 2])),
    "movement reverse": (SINGLE, lambda tf, x: tf.reverse(x, [1])),
    "movement one_hot": (["int32"], lambda tf, ids: tf.one_hot(ids, ids.shape[0])),
    "movement roll": (SINGLE, lambda tf, x: tf.roll(x, 3, 1)),
    "movement split": (SINGLE, lambda tf, x: tuple(tf.split(x, 2, 1))),
    "movement stack": (SINGLE, lambda tf, x, y: tf.stack([x, y], -1)),
    "movement mirror_pad": (SINGLE, lambda tf, x: tf.pad(x, [[1, 1], [2, 2]], "REFLECT")),
    "movement depth_to_space": (SINGLE, lambda tf, maps: tf.nn.depth_to_space(maps, 2)),
    "movement reverse_sequence": (SINGLE, lambda tf, x, ids: tf.reverse_sequence(x, ids, 1, 0)),
    "movement band_part": (SINGLE, lambda tf, x: tf.linalg.band_part(x, -1, 0)),
    "indexing gather": (NUMBERS, lambda tf, x, ids: tf.gather(x, ids)),
    "indexing gather_nd": (SINGLE, lambda tf, x, pairs: tf.gather_nd(x, pairs)),
    "indexing scatter_nd": (NUMBERS, lambda tf, pairs, entries, x: tf.scatter_nd(pairs, entries, x.shape)),
    "indexing scatter_update": (SINGLE, lambda tf, pairs, entries, x: tf.tensor_scatter_nd_update(x, pairs, entries)),
    "indexing boolean_mask": (SINGLE, lambda tf, x, mask: tf.boolean_mask(x, mask)),
    "indexing gather_columns": (SINGLE, lambda tf, x, ids: tf.gather(x, ids, axis=1)),
    "indexing gather_batched": (SINGLE, lambda tf, x, ids: tf.gather(x, ids, batch_dims=1)),
    "indexing scatter_add": (NUMBERS, lambda tf, pairs, entries, x: tf.tensor_scatter_nd_add(x, pairs, entries)),
    "indexing partition": (SINGLE, lambda tf, flat, bins: tuple(tf.dynamic_partition(flat, bins % 3, 3))),
    "indexing stitch": (SINGLE, lambda tf, x, y, ids: tf.dynamic_stitch([tf.range(x.shape[0]), ids], [x, y])),
    "searching where": (["bool"], lambda tf, mask: tf.where(mask)),
    "searching unique": (NUMBERS, lambda tf, flat: tf.unique(flat)),
    "searching top_k": (NUMBERS, lambda tf, x: tf.math.top_k(x, 5).values),
    "searching sort": (NUMBERS, lambda tf, x: tf.sort(x)),
    "searching searchsorted": (SINGLE, lambda tf, ordered, x: tf.searchsorted(ordered, x)),
    "searching argsort": (SINGLE, lambda tf, flat: tf.argsort(flat, stable=True)),
    "searching top_k_many": (SINGLE, lambda tf, flat: tf.math.top_k(flat, 100).values),
    "searching unique_counts": (["int32"], lambda tf, bins: tf.unique_with_counts(bins)),
    "searching in_top_k": (SINGLE, lambda tf, ids, x: tf.math.in_top_k(ids, x, 3)),
    "nn softmax": (FLOATS, lambda tf, x: tf.nn.softmax(x)),
    "nn gelu": (SINGLE, lambda tf, x: tf.nn.gelu(x)),
    "nn cross_entropy": (SINGLE, lambda tf, ids, x: tf.nn.sparse_softmax_cross_entropy_with_logits(ids, x)),
    "nn conv2d": (FLOATS, lambda tf, maps, filters: tf.nn.conv2d(maps, filters, 1, "SAME")),
    "nn max_pool": (FLOATS, lambda tf, maps: tf.nn.max_pool2d(maps, 2, 2, "VALID")),
    "nn avg_pool": (SINGLE, lambda tf, maps: tf.nn.avg_pool2d(maps, 3, 1, "SAME")),
    "nn depthwise": (SINGLE, lambda tf, maps, filters: tf.nn.depthwise_conv2d(maps, filters[..., :1], [1] * 4, "SAME")),
    "nn conv2d_gradient": (
        SINGLE,
        lambda tf, maps, filters: gradient(tf, lambda x: tf.nn.conv2d(x, filters, 1, "SAME"), maps),
    ),
    "nn max_pool_gradient": (SINGLE, lambda tf, maps: gradient(tf, lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID"), maps)),
    "nn local_response": (SINGLE, lambda tf, maps: tf.nn.local_response_normalization(maps, 2)),
    "nn fake_quant": (SINGLE, lambda tf, x: tf.quantization.fake_quant_with_min_max_args(x, 0, 1)),
    "linalg matmul": (NUMBERS, lambda tf, x, y: x @ y),
    "linalg einsum": (SINGLE, lambda tf, x, y: tf.einsum("ij,ij->i", x, y)),
    "linalg cholesky": (FLOATS, lambda tf, square: tf.linalg.cholesky(square)),
    "linalg solve": (FLOATS, lambda tf, square: tf.linalg.solve(square, square)),
    "linalg triangular_solve": (FLOATS, lambda tf, square: tf.linalg.triangular_solve(square, square)),
    "linalg inv": (FLOATS, lambda tf, square: tf.linalg.inv(square)),
    "linalg slogdet": (SINGLE, lambda tf, square: tf.linalg.slogdet(square)),
    "linalg qr": (SINGLE, lambda tf, square: abs(tf.linalg.qr(square)[1])),
    "linalg svd": (SINGLE, lambda tf, square: tf.linalg.svd(square)[0]),
    "linalg eigh": (SINGLE, lambda tf, square: tf.linalg.eigh(square)[0]),
    "linalg batched_matmul": (SINGLE, lambda tf, squares: squares @ squares),
    "linalg batched_inv": (SINGLE, lambda tf, squares: tf.linalg.inv(squares)),
    "signal rfft": (FLOATS, lambda tf, x: tf.signal.rfft(x)),
    "signal stft": (SINGLE, lambda tf, flat: tf.signal.stft(flat, 128, 64)),
    "signal fft2d": (SINGLE, lambda tf, x, y: tf.signal.fft2d(tf.complex(x, y))),
    "signal dct": (SINGLE, lambda tf, x: tf.signal.dct(x)),
    "image resize": (SINGLE, lambda tf, image: tf.image.resize(image, [image.shape[1] * 3 // 2] * 2)),
    "image rgb_to_hsv": (FLOATS, lambda tf, image: tf.image.rgb_to_hsv(image)),
    "image suppression": (SINGLE, lambda tf, boxes, row: tf.image.non_max_suppression(boxes, row, 100)),
    "image shrink": (SINGLE, lambda tf, image: tf.image.resize(image, [image.shape[1] * 2 // 3] * 2)),
    "image nearest": (SINGLE, lambda tf, image: tf.image.resize(image, [image.shape[1] * 2] * 2, "nearest")),
    "image bicubic": (SINGLE, lambda tf, image: tf.image.resize(image, [image.shape[1] * 3 // 2] * 2, "bicubic")),
    "image area": (SINGLE, lambda tf, image: tf.image.resize(image, [image.shape[1] * 2 // 3] * 2, "area")),
    "image crop_and_resize": (
        SINGLE,
        lambda tf, image, boxes, ids: tf.image.crop_and_resize(image, boxes, ids * 0, [7, 7]),
    ),
    "image hue": (SINGLE, lambda tf, image: tf.image.adjust_hue(image, 0.1)),
    "image patches": (
        SINGLE,
        lambda tf, image: tf.image.extract_patches(image, [1, 3, 3, 1], [1] * 4, [1] * 4, "VALID"),
    ),
    "strings hash": (TEXT, lambda tf, words: tf.strings.to_hash_bucket_fast(words, 1000)),
    "strings split": (TEXT, lambda tf, lines: tf.strings.split(lines).values),
    "strings join": (TEXT, lambda tf, words: tf.strings.join([words, words], "-")),
    "strings to_number": (TEXT, lambda tf, words: tf.strings.to_number(words)),
    "strings equal": (TEXT, lambda tf, words: tf.equal(words, "7")),
    "strings lower": (TEXT, lambda tf, words: tf.strings.lower(words)),
    "strings length": (TEXT, lambda tf, words: tf.strings.length(words)),
    "strings substr": (TEXT, lambda tf, words: tf.strings.substr(words, 0, 2)),
    "strings regex_replace": (TEXT, lambda tf, lines: tf.strings.regex_replace(lines, "[12]", "")),
    "strings reduce_join": (TEXT, lambda tf, words: tf.strings.reduce_join(tf.reshape(words, [-1, 8]), 1)),
    "strings unicode_decode": (TEXT, lambda tf, lines: tf.strings.unicode_decode(lines, "UTF-8").values),
    "strings as_string": (["int32"], lambda tf, ids: tf.as_string(ids)),
    "parsing csv": (TEXT, lambda tf, lines: tuple(tf.io.decode_csv(lines, [0.0] * 8, " "))),
    "ragged to_tensor": (SINGLE, lambda tf, flat, splits: ragged(tf, flat, splits).to_tensor()),
    "ragged sum": (NUMBERS, lambda tf, flat, splits: tf.reduce_sum(ragged(tf, flat, splits), 1)),
    "ragged gather": (SINGLE, lambda tf, flat, splits, ids: tf.gather(ragged(tf, flat, splits), ids).values),
    "random uniform": (FLOATS, lambda tf, seed, x: tf.random.stateless_uniform(x.shape, seed, dtype=x.dtype)),
    "random normal": (FLOATS, lambda tf, seed, x: tf.random.stateless_normal(x.shape, seed, dtype=x.dtype)),
    "random integers": (["int32"], lambda tf, seed, x: tf.random.stateless_uniform(x.shape, seed, 0, 99, x.dtype)),
    "random truncated_normal": (SINGLE, lambda tf, seed, x: tf.random.stateless_truncated_normal(x.shape, seed)),
    # What TensorFlow draws for later rows depends on its threads.
    "random categorical": (SINGLE, lambda tf, seed, x: tf.random.stateless_categorical(x, 4, seed)[0]),
    "sparse to_dense": (NUMBERS, lambda tf, pairs, entries, x: tf.sparse.to_dense(sparse(tf, pairs, entries, x))),
    "sparse matmul": (
        FLOATS,
        lambda tf, pairs, entries, x: tf.sparse.sparse_dense_matmul(sparse(tf, pairs, entries, x), x),
    ),
    "sparse segment_mean": (FLOATS, lambda tf, x, ids, runs: tf.sparse.segment_mean(x, ids, runs)),
    "sparse transpose": (
        SINGLE,
        lambda tf, pairs, entries, x: tf.sparse.transpose(sparse(tf, pairs, entries, x)).values,
    ),
    "sparse sum": (SINGLE, lambda tf, pairs, entries, x: tf.sparse.reduce_sum(sparse(tf, pairs, entries, x), 1)),
    "sparse add": (SINGLE, lambda tf, pairs, entries, x: tf.sparse.add(*[sparse(tf, pairs, entries, x)] * 2).values),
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
        for _ in range(
            0 if traced or side == SIDES["large"] else 101
        ):  # A call that is repeated this often is compiled.
            run()
        gc.freeze()  # Or the collection after each row would take longer than the row.
        return run

    return like_tensorflow(setup)


ROWS = [
    Row(f"{name} {dtype} {size} {mode}", timed(op, dtype, SIDES[size], mode == "traced"), aim=0.8)
    for name, (dtypes, op) in OPS.items()
    for dtype, size, mode in itertools.product(dtypes, SIDES, ["eager", "traced"])
]
