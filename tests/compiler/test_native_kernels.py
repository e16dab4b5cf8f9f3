"""Each native kernel gives what its NumPy kernel gives, on good inputs and bad, or declines."""

import contextlib
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rillet as tf
from rillet._src.backends.cpu.routines import DeclinedError, Routine
from rillet._src.codecs import protos
from rillet._src.core.context import Context, using
from rillet._src.core.dtypes import as_dtype
from rillet._src.core.kernels import run_checked
from rillet._src.core.tensor import EagerTensor, boxed
from rillet._src.ops import catalog
from rillet._src.ops.tables import StaticTable
from rillet._src.runtime import large_ops, native_kernels


class Both(Context):
    """Runs each op both ways, and notes those that ran natively."""

    eager = True

    def __init__(self):
        self.native = set()

    def execute(self, op, inputs, attrs, name):
        if op.composite and op.name not in native_kernels.KERNELS:
            return op.expand(inputs, attrs)
        arrays = [x.array for x in inputs]
        results = self.compare(op, attrs, arrays, checked=True)
        for position, array in enumerate(arrays if op.name in native_kernels.CHECK_SIZES else ()):
            for axis in range(array.ndim):
                shortened = [
                    *arrays[:position],
                    array[(slice(None),) * axis + (slice(1, None),)],
                    *arrays[position + 1 :],
                ]
                with contextlib.suppress(tf.errors.InvalidArgumentError):
                    self.compare(op, attrs, shortened, checked=False)
        return results

    def compare(self, op, attrs, arrays, checked):
        got = None

        def choose(*_):
            return native_kernels.runner(op, attrs, lambda arrays: None)

        if native_kernels.covers(op, attrs):
            got = run_checked(op, attrs, arrays, choose) if checked else choose()(arrays)
        try:
            wanted = large_ops.expanded(op, attrs, arrays) if op.composite else run_checked(op, attrs, arrays)
        except tf.errors.OpError:
            # As in TensorFlow, damage inside an unused feature may go unseen.
            assert got is None or op.name.startswith("Parse")
            raise
        for mine, theirs in zip(got, wanted, strict=True) if got else ():
            self.native.add(op.name)
            if op.name in native_kernels.ROUND_DIFFERENTLY:
                np.testing.assert_allclose(mine, theirs, 1e-5, 1e-5, strict=True)
            else:
                np.testing.assert_array_equal(mine, theirs, strict=True)
        return list(map(EagerTensor, wanted, attrs.output_dtypes))


class Draw:
    """Small inputs. One in a few is spoilt."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.n, self.m = self.random.integers(0, 7, 2).tolist()
        self.dtype = self.pick(np.float32, np.int32)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def flag(self):
        return self.pick(False, True)

    def spoilt(self, array, *values):
        if array.size and self.random.random() < 0.2:
            array.flat[self.random.integers(array.size)] = self.pick(*values)
        return np.asfortranarray(array) if array.ndim > 1 and self.flag() else array

    def floats(self, *shape):
        return self.spoilt((self.random.integers(-8, 8, shape) / 4).astype(np.float32), np.nan, np.inf, -0.0)

    def numbers(self, *shape):
        return self.floats(*shape) if self.dtype is np.float32 else self.random.integers(-3, 3, shape, np.int32)

    def ids(self, *shape, ordered=False, largest=2**31 - 1):
        ids = self.random.integers(0, max(self.m, 1), shape, np.int32)
        return self.spoilt(np.sort(ids) if ordered else ids, -1, self.m, largest, -(2**31))

    def pairs(self):
        return self.spoilt(np.argwhere(self.random.random((self.n, self.m)) < 0.3).copy(), -1, 0, 7, 2**20, -(2**63))

    def texts(self, *shape, longest=4):
        lengths = self.random.integers(0, longest, shape)
        texts = [self.random.choice(list(b"ab ,\0\xff"), n).astype(np.uint8).tobytes() for n in lengths.flat]
        return tf.constant(np.array(texts, object).reshape(shape), tf.string)

    def sparse(self):
        pairs = self.pairs()
        return pairs, self.texts(len(pairs)) if self.flag() else self.numbers(len(pairs)), np.array([self.n, self.m])


def _with_default(op, d, **attrs):
    pairs, values, shape = d.sparse()
    default = "x" if values.dtype == tf.string else d.dtype(9)
    return op(pairs, *((shape, values) if attrs else (values, shape)), default, **attrs)


def _suppress(op, d, **attrs):
    return op(d.floats(d.n**3, 4), d.floats(d.n**3), d.m**3, d.pick(0.0, 0.3, 2.0), d.pick(-np.inf, 0.0), **attrs)


def _scan(op, d):
    return op(d.numbers(d.n, d.m, d.pick(1, 3)), d.pick(0, 1, -1), exclusive=d.flag(), reverse=d.flag())


def _sparse_product(op, d):
    pairs, flags = d.pairs(), {"adjoint_a": d.flag(), "adjoint_b": d.flag()}
    b = d.numbers(d.n if flags["adjoint_a"] else d.m, 19)
    return op(pairs, d.numbers(len(pairs)), [d.n, d.m], b.T if flags["adjoint_b"] else b, **flags)


def _ngrams(op, d):
    splits = d.pick([0, d.n], [0, 0, d.n // 2, d.n], [0, 9, d.n], [1, d.n], [0, -1, d.n], [0])
    options = {"left_pad": "", "right_pad": "", "pad_width": 0, "preserve_short_sequences": False}
    widths = d.pick([2], [1, 3], [2**31 - 1])
    return op(d.texts(d.n, longest=12), splits, separator=d.pick("", "--"), ngram_widths=widths, **options)


def _to_tensor(op, d):
    ids, shape = d.ids(d.n, ordered=True), d.pick(-1, [-1, -1, -1], [3, 2, 2], [-1, 9, 3], [0, -1, -1])
    splits = d.spoilt(np.searchsorted(ids, np.arange(d.m + 1)).astype(np.int32), -1, 1, 99)
    partitions = d.pick(([splits], ["ROW_SPLITS"]), ([np.int32(d.m), ids], ["FIRST_DIM_SIZE", "VALUE_ROWIDS"]))
    return op(shape, *d.pick((d.texts(d.n, 2), "x"), (d.numbers(d.n, 2), d.dtype(9))), *partitions)


def _bags(op, d):
    ids, options = d.ids(d.n, d.m * 4), {"combiner": d.pick("sum", "mean", "sqrtn")}
    keep = d.random.random(ids.shape) < d.pick(0.05, 0.7)
    if op.name == "_PaddedBags":
        return op(d.floats(d.m, 19), ids, keep, d.pick(0, 3), **options)
    pairs = d.pairs()
    return op(d.floats(d.m, 2), d.ids(len(pairs)), d.random.random(len(pairs)) < 0.7, pairs, [d.n, d.m], 0, **options)


def _find(op, d):
    words, numbers = d.texts(d.m, longest=3).array, np.arange(d.m)
    keys, values, default = d.pick((np.unique(words), numbers, np.int64(-1)), (numbers, words, "?"))
    wanted = d.texts(d.n, 3, longest=3) if keys.dtype == object else d.ids(d.n, 3).astype(np.int64)
    table = StaticTable(*(as_dtype(x.dtype) for x in (keys, values)))
    table.replace(keys, values[: len(keys)])
    masks = [d.random.random((d.n, 3)) < 0.7] * op.name.endswith("Some")
    return op(EagerTensor(boxed(table), tf.resource), wanted, default, *masks)


def _csv(op, d):
    fields = ["", "", "1", "-20", "7", "3.5", "?", '"4"', "x,", " 2"][: d.pick(5, 5, 10)]
    lines = [",".join(d.random.choice(fields, 3)) for _ in range(d.n)]
    defaults = [d.pick([9], [0.5], ["none"], tf.constant([], tf.int32)) for _ in range(3)]
    return op(tf.constant(lines, tf.string), defaults, na_value=d.pick("", "?", "7"))


def _sparse_add(op, d):
    a, b, shape = d.pairs(), d.pairs(), np.array([d.n, d.m])
    return op(a, d.numbers(len(a)), shape, b, d.numbers(len(b)), shape, d.dtype(d.pick(0, 2)))


CALLS = {
    "DecodeCSV": _csv,
    "SparseAdd": _sparse_add,
    "StringLength": lambda op, d: op(d.texts(d.n, d.m), unit=d.pick("BYTE", "UTF8_CHAR")),
    "Substr": lambda op, d: op(d.texts(d.n, longest=20), *d.pick([0, 2], [1, -1], [-2, 1], [-1, 9], [[0], [1]])),
    "SegmentMax SegmentMin": lambda op, d: op(d.numbers(d.n, d.pick(1, 19)), d.ids(d.n, ordered=True, largest=99)),
    "HistogramFixedWidth": lambda op, d: op(d.numbers(d.n, d.m), np.array(d.pick([-1, 2], [1, 1]), d.dtype), d.m),
    "_Cubics": lambda op, d: op(d.random.integers(-(2**31), 2**31, d.n, np.int32), d.floats(1 << 18)),
    "RaggedRange": lambda op, d: op(*[d.ids(*d.pick([], [d.n], [d.n], [1]), largest=50) for _ in range(3)]),
    "RaggedTensorToTensor": _to_tensor,
    "_SparseBags _PaddedBags": _bags,
    "LookupTableFindV2 _LookupTableFindSome": _find,
    "GatherV2": lambda op, d: op(d.pick(d.numbers, d.texts)(d.m, d.n), d.ids(*d.pick([], [d.n])), d.pick(0, 0, 1, 2)),
    "AsString": lambda op, d: op(d.spoilt(d.random.integers(-200, 200, d.n), 0, -(2**63), 2**63 - 1)),
    "Where": lambda op, d: op(d.numbers(*[d.n, d.m, 2][: d.pick(0, 1, 2, 3)])),
    "Unique UniqueWithCounts": lambda op, d: op(d.texts(d.n * 9) if d.flag() else d.numbers(d.n * 9)),
    "InTopKV2": lambda op, d: op(d.floats(d.n, d.m * d.pick(1, 25)), d.ids(d.n), d.pick(-1, 0, 1, 3, 60)),
    "_Categorical": lambda op, d: op(d.floats(d.n, d.m), 3, np.uint64([1]), np.uint64([2, 3])),
    "TopKV2": lambda op, d: op(d.numbers(d.n, d.m * 3), d.pick(0, 1, 3, 9)),
    "LowerBound UpperBound": lambda op, d: op(np.sort(d.numbers(d.n, d.m)), d.numbers(d.n, 5)),
    "NonMaxSuppressionV4": lambda op, d: _suppress(op, d, pad_to_max_output_size=d.flag()),
    "GatherNd": lambda op, d: op(d.pick(d.numbers, d.texts)(d.m, d.m, 2), d.ids(d.n, d.pick(0, 1, 2))),
    "TensorScatterUpdate": lambda op, d: op(d.numbers(d.m, d.m, 2), d.ids(d.n, 2), d.numbers(d.n, 2)),
    "SparseToDense": lambda op, d: _with_default(op, d, validate_indices=d.flag()),
    "SparseFillEmptyRows": _with_default,
    "Bincount DenseBincount": lambda op, d: op(d.ids(*d.pick([d.n], [d.n, 2])), 4, d.numbers(d.pick(0, d.n))),
    "TensorScatterAdd": lambda op, d: op(d.numbers(d.m, d.m, 3), d.ids(d.n, 2), d.numbers(d.n, d.pick(3, 3, 1))),
    "ScatterNd": lambda op, d: op(d.ids(d.n, 2), d.numbers(d.n, 3), [d.m, d.m, 3]),
    "SparseTensorDenseMatMul": _sparse_product,
    "_PhiloxBlocks": lambda op, d: op(np.arange(d.n * 9), d.spoilt(d.random.integers(-(2**63), 2**63 - 1, 3), -2)),
    "StringToNumber": lambda op, d: op(
        ["".join(d.random.choice(list("-.0123456789"), d.pick(0, 1, 3, 6, 11, 17)))],
        d.pick(tf.float32, tf.float64, tf.int32),
    ),
    "SparseReshape": lambda op, d: op(
        d.pairs(),
        [d.n, d.m],
        d.pick([-1], [d.n, d.m], [d.m, -1], [-1, -1], [1, d.m, d.n], [-2, -1, -1], [-1, 4], [0, -1]),
    ),
    "Cumsum Cumprod": _scan,
    "SegmentSum": lambda op, d: op(d.numbers(d.n, 3), d.ids(d.n, ordered=True, largest=99)),
    "SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN": lambda op, d: op(
        d.floats(d.m, d.pick(0, 1, 19)), d.ids(d.n), d.ids(d.n, ordered=True, largest=99)
    ),
    "UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentMin": lambda op, d: op(
        d.numbers(d.n, d.pick(0, 1, 19)), d.ids(d.n), d.m
    ),
    "Equal NotEqual": lambda op, d: op(*[d.texts(*d.pick([], [1], [d.n], [d.m, d.n]), longest=2) for _ in "xy"]),
    "StringToHashBucketFast": lambda op, d: op(d.texts(30, longest=d.pick(9, 70, 300)), num_buckets=2**63 - 1),
    "StringJoin": lambda op, d: op([d.texts(*d.pick([], [d.n]), longest=20) for _ in range(d.m + 1)], separator="-"),
    "StringNGrams": _ngrams,
    "StringSplit": lambda op, d: op(d.texts(d.n, longest=9), d.pick("", " ", ", "), skip_empty=d.flag()),
    "StringSplitV2": lambda op, d: op(d.texts(d.n, longest=9), d.pick("", " ", "ab"), maxsplit=d.pick(-1, -1, 1)),
}


@pytest.mark.parametrize(("name", "call"), [(name, call) for names, call in CALLS.items() for name in names.split()])
def test_agrees_with_numpy(name, call):
    with using(both := Both()):
        for seed in range(150):
            with contextlib.suppress(tf.errors.InvalidArgumentError):
                call(catalog.require(name), Draw(seed))
    assert name in both.native


def test_every_kernel_is_tried():
    in_vectors = ("fourier.", "matrices.", "special.")  # `test_vector_kernels` has these.
    others = {name for name, place in native_kernels.KERNELS.items() if not place.startswith(in_vectors)}
    assert others == {*" ".join(CALLS).split(), "ParseExample", "ParseExampleV2"}


def _lists(kind, values):
    return st.one_of(st.just({}), st.lists(values, max_size=4).map(lambda x: {kind: {"value": x}}))


FEATURES = {
    "s": _lists("bytes_list", st.binary(max_size=200)),
    "a_long_name": _lists("float_list", st.floats(width=32, allow_nan=False)),
    "i": _lists("int64_list", st.integers(-(2**63), 2**63 - 1)),
    "s\0": _lists("int64_list", st.integers(0, 3)),
}
EXAMPLES = st.fixed_dictionaries({}, optional=FEATURES).map(
    lambda features: protos.Example(features={"feature": features}).SerializeToString()
)
WANTED = {
    "s": tf.io.VarLenFeature(tf.string),
    "a_long_name": tf.io.FixedLenSequenceFeature([], tf.float32, allow_missing=True),
    "i": tf.io.RaggedFeature(tf.int64),
}


@given(st.lists(EXAMPLES, min_size=1, max_size=4))
def test_examples_are_what_protobuf_reads(examples):
    with using(both := Both()):
        tf.io.parse_example(examples, WANTED)
        tf.raw_ops.ParseExample(
            serialized=examples, names=tf.constant([], tf.string), sparse_keys=["i", "s"], dense_keys=[],
            dense_defaults=[], sparse_types=[tf.int64, tf.string], dense_shapes=[],
        )  # fmt: skip
    assert both.native >= {"ParseExample", "ParseExampleV2"}


@settings(max_examples=200)
@given(EXAMPLES.filter(len), st.data())
def test_damaged_examples_give_an_error_or_what_protobuf_reads(example, data):
    damaged = bytearray(example)
    damaged[data.draw(st.integers(0, len(example) - 1))] = data.draw(st.integers(0, 255))
    with using(Both()), contextlib.suppress(tf.errors.InvalidArgumentError):
        tf.io.parse_example([example, bytes(damaged)], WANTED)


@pytest.mark.parametrize(
    "call",
    [
        tf.image.rgb_to_hsv,
        tf.image.hsv_to_rgb,
        lambda x: tf.image.resize(x, [23, 7]),
        lambda x: tf.image.resize(x, [5, 17]),
        lambda x: tf.image.resize(x, [23, 7], "nearest"),
        lambda x: tf.image.resize(x, [23, 7], "bicubic"),
        lambda x: tf.image.crop_and_resize(x, [[0.1, 0.2, 0.9, 1.3]], [1], [5, 4]),
        lambda x: tf.image.adjust_hue(x, 0.3),
        lambda x: tf.image.adjust_saturation(x, 0.3),
        lambda x: tf.quantization.fake_quant_with_min_max_args(x, -0.1, 0.7),
        lambda x: tf.nn.max_pool2d(tf.math.log(x - 0.1), 2, 2, "SAME"),
        lambda x: tf.random.stateless_uniform([9], [1, 2], -3, 99, tf.int32),
        lambda x: tf.one_hot(tf.cast(x * 9, tf.int32), 7),
    ],
)
def test_repeating_an_eager_call_does_not_change_its_result(call):
    x = np.random.default_rng(0).random((2, 9, 11, 3), np.float32)
    assert len({np.nan_to_num(call(x), nan=-99).tobytes() for _ in range(110)}) == 1


def test_large_calls_are_shared_by_rows():
    x = np.random.default_rng(0).integers(0, 99, (301, 1000)).astype(np.float32)
    x[5, 3:9] = np.nan
    np.testing.assert_array_equal(tf.argsort(x), x.argsort(kind="stable"))
    np.testing.assert_allclose(tf.atan2(x, x[0]), np.arctan2(x, x[0]), 1e-6)
    np.testing.assert_allclose(tf.signal.rfft(x), np.fft.rfft(x), 1e-5, 1e-2)


@Routine
def _repeat(source, position, target):
    target[:] = source[position]


def test_routines_check_indices_and_count_references():
    text = bytes(range(40))
    source, target = np.array([text, None], object), np.empty(5, object)
    before = sys.getrefcount(text)
    for _ in range(2):
        _repeat(source, 0, target)
    assert sys.getrefcount(text) == before + 5
    for position in -1, 1, 2:
        with pytest.raises(DeclinedError):
            _repeat(source, position, target)
