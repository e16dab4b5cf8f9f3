"""Pipelines give TensorFlow's elements, specs and cardinalities, and resume exactly from any position."""

import gc
import gzip
import threading
import time
from collections import namedtuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rillet
from rillet._src.data.batch_sizes import compute_batch_size

Pair = namedtuple("Pair", "left right")
TABLE = np.arange(60, dtype=np.float32).reshape(20, 3)
RAGGED = [[[1, 2], [3]], [], [[4], [], [5, 6, 7]], [[8]], [[9]]]


def growing(tf, D, count=9):
    return D.range(count).map(lambda x: tf.range(x * 5 % 7))


def sparse(tf):
    return tf.SparseTensor([[0, 1], [2, 0], [2, 3]], [1.0, 2.0, 3.0], [4, 5])


def generated(count):
    for number in range(count):
        yield {"n": number, "row": [0.5] * number}, "x" * number


PIPELINES = {
    "range": lambda tf, D: D.range(20, 3, -4, output_type=tf.float32),
    "counter": lambda tf, D: D.counter(3, 2).take(5).enumerate(7),
    "nests": lambda tf, D: D.from_tensor_slices({"b": Pair(TABLE, TABLE[:, 0]), "a": ["x"] * 20}).batch(6),
    "none": lambda tf, D: D.from_tensors(([1, 2], None)).repeat(3).batch(2),
    "columns": lambda tf, D: D.from_tensor_slices((TABLE, TABLE[:, 1])).map(lambda x, y: [x * y + 1, y > 9, 7]),
    "loop": lambda tf, D: D.from_tensor_slices(TABLE).map(lambda x: (tf.reduce_sum(x), x[::-1])).batch(8, True),
    "strings": lambda tf, D: D.range(9).map(lambda x: tf.strings.join([tf.strings.as_string(x), "!"])).batch(4),
    "raw": lambda tf, D: D.from_tensor_slices(["ab", "c", "def"]).map(lambda x: tf.io.decode_raw(x, tf.uint8)),
    "filter": lambda tf, D: D.range(90).filter(lambda x: x % 7 == 3).skip(2).take(9).shard(2, 1),
    "take_while": lambda tf, D: D.range(90).take_while(lambda x: x < 11),
    "scan": lambda tf, D: D.range(6).scan(tf.zeros([0], tf.int64), lambda s, x: (tf.concat([s, [x]], 0), s)),
    "shuffle": lambda tf, D: D.range(50).shuffle(8, seed=3).repeat(3).batch(7),
    "shuffle_alike": lambda tf, D: growing(tf, D).shuffle(99, seed=0, reshuffle_each_iteration=False).repeat(2),
    "shuffle_batches": lambda tf, D: D.range(30).batch(4).repeat(2).shuffle(3, seed=1).unbatch(),
    "random": lambda tf, D: D.random(4).take(5),
    "sample": lambda tf, D: D.sample_from_datasets([D.range(9), D.range(20, 26)], [0.7, 0.3], seed=5),
    "sample_many": lambda tf, D: D.sample_from_datasets([D.range(-90, 0), D.range(200), D.range(9)], seed=5).batch(64),
    "choose": lambda tf, D: D.choose_from_datasets([D.range(3), D.range(20, 26)], D.range(2).repeat()),
    "zip": lambda tf, D: D.zip({"x": D.range(40).filter(lambda x: x % 3 > 0), "y": D.from_tensors("a").repeat()}),
    "concatenate": lambda tf, D: D.range(5).batch(2, True).concatenate(D.range(4).batch(3)).cache().repeat(2),
    "flat_map": lambda tf, D: D.range(5).flat_map(lambda x: D.range(x).map(lambda y: x * y)).prefetch(2),
    "interleave": lambda tf, D: D.range(8).interleave(lambda x: D.range(x * 5 % 7 * 9), 3, 2).batch(32),
    "window": lambda tf, D: D.range(12).window(3, 2, 2).flat_map(lambda w: w.batch(3)),
    "windows": lambda tf, D: D.range(14).enumerate().window(2, 5, 1, True).flat_map(lambda a, b: D.zip((a, b))),
    "padded": lambda tf, D: growing(tf, D).padded_batch(4),
    "padded_to": lambda tf, D: growing(tf, D).enumerate().padded_batch(2, ([], [8]), np.int64(-1), True),
    "padded_2d": lambda tf, D: D.range(5).map(lambda x: tf.fill([x, 5 - x], "a")).padded_batch(3),
    "ragged_batch": lambda tf, D: growing(tf, D).ragged_batch(4),
    "ragged": lambda tf, D: D.from_tensor_slices(tf.ragged.constant(RAGGED)).batch(2).unbatch().batch(3),
    "ragged_rows": lambda tf, D: D.from_tensor_slices(tf.ragged.constant(RAGGED[2])).shuffle(3, seed=1).batch(2),
    "sparse": lambda tf, D: D.from_tensor_slices(sparse(tf)).map(lambda x: x * 2.0).batch(3),
    "rebatch": lambda tf, D: D.range(17).batch(4).rebatch([2, 3]),
    "unique": lambda tf, D: D.range(30).map(lambda x: x * x % 11).unique(),
    "group": lambda tf, D: D.range(17).group_by_window(lambda x: x % 3, lambda key, w: w.batch(4), 4),
    "bucket": lambda tf, D: growing(tf, D, 14).bucket_by_sequence_length(
        lambda x: tf.shape(x)[0], [3, 8], [2, 3, 1], pad_to_bucket_boundary=True
    ),
    "ignore_errors": lambda tf, D: D.range(40).map(lambda x: 99 // (x % 6)).ignore_errors().batch(5),
    "failed_batches": lambda tf, D: D.range(40).map(lambda x: 99 // (x % 9)).take(30).batch(3).ignore_errors(),
    "datasets": lambda tf, D: D.from_tensor_slices([D.range(2), D.range(3)]).interleave(lambda x: x, 2),
    "generator": lambda tf, D: D.from_generator(
        generated, ({"n": tf.int32, "row": tf.float32}, tf.string), ({"n": [], "row": [None]}, []), args=[4]
    ),
}


def plain(value):
    """A value or a spec of either library, in a form that compares."""
    if isinstance(value, dict):
        return [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, tuple | list):
        return type(value).__name__, [plain(item) for item in value]
    if type(value).__name__.endswith("Spec"):
        return type(value).__name__, str(getattr(value, "shape", "")), repr(getattr(value, "dtype", ""))
    if hasattr(value, "dense_shape"):
        return plain([value.indices, value.values, value.dense_shape])
    if hasattr(value, "to_list"):
        return value.to_list()
    return value if value is None else (value.dtype.name, tuple(value.shape), np.asarray(value).tolist())


@pytest.fixture
def tensorflow(tensorflow):
    """Without AutoGraph, which would parse this file for each lambda."""
    from tensorflow.python.autograph.core import ag_ctx

    with ag_ctx.ControlStatusCtx(ag_ctx.Status.DISABLED):
        yield tensorflow


def made(name, tf=rillet):
    return PIPELINES[name](tf, tf.data.Dataset)


@pytest.mark.parametrize("name", PIPELINES)
def test_elements(name, tensorflow):
    ours, theirs = made(name), made(name, tensorflow)
    assert plain(ours.element_spec) == plain(theirs.element_spec)
    for _ in range(2):
        found = [x for x in ours]  # noqa: C416
        assert plain(found) == plain([x for x in theirs])  # noqa: C416
    assert int(ours.cardinality()) in (int(theirs.cardinality()), len(found))


@pytest.mark.parametrize("name", sorted(set(PIPELINES) - {"generator", "datasets"}))
def test_resuming_gives_the_remaining_elements(name):
    iterator, states, elements = iter(made(name)), [], []
    for element in iterator:
        elements.append(element)
        states.append(iterator._serialize_to_tensors())
    assert plain(elements) == plain(list(made(name)))
    dataset = made(name)
    for position in {0, 1, len(states) // 2, len(states) - 1}:
        resumed = iter(dataset)
        resumed._restore_from_tensors(states[position])
        assert plain(list(resumed)) == plain(elements[position + 1 :])


D = rillet.data.Dataset


def numbers(dataset):
    return [x.numpy().tolist() for x in dataset]


def test_an_unseeded_shuffle_resumes_across_epochs():
    iterator, other = (iter(D.range(30).shuffle(9).repeat(3)) for _ in range(2))
    next(iterator)
    other._restore_from_tensors(iterator._serialize_to_tensors())
    assert numbers(other) == numbers(iterator)
    with pytest.raises(rillet.errors.FailedPreconditionError, match="another dataset"):
        iter(D.range(3))._restore_from_tensors(iterator._serialize_to_tensors())
    with pytest.raises(rillet.errors.DataLossError):
        iterator._restore_from_tensors({"_STATE": b"\n\x01x"})


def test_checkpoints_hold_iterators(tmp_path):
    iterator, other = (iter(D.range(30).shuffle(9).batch(4)) for _ in range(2))
    next(iterator)
    path = rillet.train.Checkpoint(iterator=iterator).save(tmp_path / "state")
    rillet.train.Checkpoint(iterator=other).restore(path).assert_consumed()
    assert numbers(other) == numbers(iterator)


@given(st.integers(0, 300), st.integers(1, 40), st.integers(1, 9), st.integers(1, 5), st.integers(0, 20))
def test_blocks_are_invisible(count, buffer, size, shards, skipped):
    def pipeline():
        return D.range(count).shuffle(buffer, seed=1).shard(shards, 0).skip(skipped).repeat(2).batch(size).unbatch()

    stream = pipeline()._handle.numpy().open()
    singly = [int(block.columns[0][0]) for block in iter(lambda: stream.read(1), None)]
    assert numbers(pipeline()) == singly
    assert len(singly) == 2 * max(0, len(range(0, count, shards)) - skipped)


@pytest.mark.parametrize("function", [lambda x: 100 // (x - 70), lambda x: rillet.stack([x, x])[x // 70 * 2]])
def test_an_error_comes_at_its_element(function):
    iterator = iter(D.range(71).concatenate(D.range(3)).map(function))
    for _ in range(70):
        next(iterator)
    with pytest.raises(rillet.errors.InvalidArgumentError):
        next(iterator)
    assert len(list(iterator)) == 3


def test_state_is_read_when_an_element_is_asked_for():
    offset, calls = rillet.Variable(0, dtype=rillet.int64), rillet.Variable(0)
    found = []
    for x in D.range(20).map(lambda x: (x + offset, calls.assign_add(1))[0]):
        found.append(int(x))
        offset.assign_add(10)
        assert int(calls) == len(found)
    assert found == list(range(0, 220, 11))


def test_iterators_pass_through_functions_without_retracing():
    @rillet.function
    def step(iterator):
        first, second = next(iterator), iterator.get_next_as_optional()
        return first + rillet.cond(second.has_value(), second.get_value, lambda: first * 100)

    for _ in range(2):
        iterator = iter(D.range(5))
        assert [int(step(iterator)) for _ in range(3)] == [1, 5, 404]
        with pytest.raises(rillet.errors.OutOfRangeError):
            step(iterator)
    assert step.experimental_get_tracing_count() == 1


def test_one_iterator_may_be_passed_twice():
    both = rillet.function(lambda first, second: [next(first), next(second)])
    first, second = iter(D.range(9)), iter(D.range(10, 19))
    assert numbers(both(first, first) + both(first, second) + both(second, first)) == [0, 1, 2, 10, 11, 3]


def test_datasets_are_made_and_reduced_in_functions():
    @rillet.function
    def total(dataset, scale):
        scaled = dataset.concatenate(D.range(scale)).map(lambda x: x * scale)
        return scaled.reduce(np.int64(0), lambda s, x: s + x), scaled.cardinality()

    assert numbers(total(D.range(5), rillet.constant(2, rillet.int64))) == [22, 7]
    assert numbers(total(D.range(3), rillet.constant(3, rillet.int64))) == [18, 6]
    assert total.experimental_get_tracing_count() == 1


def test_functions_loop_over_datasets():
    def clipped(x):
        if x > 2:
            x = 2.0
        return x

    weight = rillet.Variable(0.5)

    @rillet.function
    def slope(elements, most):
        with rillet.GradientTape() as tape:
            total = 0.0
            for count, x in enumerate(elements):
                total += rillet.square(weight - x)
                if count == most:
                    break
        return tape.gradient(total, weight)

    dataset = D.from_tensor_slices([1.0, 4.0, -3.0]).map(clipped)
    iterator = iter(dataset)
    assert [float(slope(dataset, 9)), float(slope(iterator, 1)), float(slope(iterator, 1))] == [3, -4, 7]


def test_sessions_run_iterators():
    v1 = rillet.compat.v1
    with rillet.Graph().as_default():
        limit, handle = v1.placeholder(rillet.int64, []), v1.placeholder(rillet.string, [])
        once = v1.data.make_one_shot_iterator(D.range(4).map(lambda x: x * 2))
        again = v1.data.make_initializable_iterator(D.range(limit).map(lambda x: x + limit).batch(2))
        either = v1.data.Iterator.from_string_handle(handle, rillet.int64).get_next()
        first, second = once.get_next(), again.get_next()
        with v1.Session() as session:
            name = session.run(once.string_handle())
            assert [session.run(either, {handle: name}), session.run(first), session.run(first)] == [0, 2, 4]
            with pytest.raises(rillet.errors.FailedPreconditionError):
                session.run(second)
            for count in (2, 5):
                session.run(again.initializer, {limit: count})
                assert session.run(second).tolist() == [count, count + 1]
        with v1.Session() as session:
            assert session.run(first) == 0


def test_prefetching_overlaps_and_ends_with_its_iterator():
    produced = []

    def slow():
        for number in range(1000):
            time.sleep(0.003)
            produced.append(number)
            yield number

    iterator = iter(D.from_generator(slow, rillet.int32).prefetch(3))
    assert [int(next(iterator)) for _ in range(6)] == list(range(6))
    for thread in threading.enumerate():
        if thread.name == "rillet-prefetch":
            thread.join(5)
    assert len(produced) == 9
    next(iterator)
    del iterator
    gc.collect()
    time.sleep(0.1)
    assert len(produced) <= 10


def test_a_file_cache_counts_only_when_whole(tmp_path):
    calls = rillet.Variable(0)
    dataset = growing(rillet, D).map(lambda x: (x, calls.assign_add(1))[0]).cache(tmp_path / "cache")
    next(iter(dataset))
    assert numbers(dataset) == numbers(dataset) == numbers(growing(rillet, D))
    assert (int(calls), len(list(tmp_path.iterdir()))) == (10, 2)
    iterator, other = iter(dataset), iter(dataset)
    next(iterator)
    other._restore_from_tensors(iterator._serialize_to_tensors())
    assert numbers(other) == numbers(iterator)


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_records_go_both_ways(compression, tmp_path, tensorflow):
    records = [np.random.default_rng(size).bytes(size) for size in (0, 5, 700_000, 5, 1, *range(300))]
    for writing, reading in (rillet, tensorflow), (tensorflow, rillet):
        path = str(tmp_path / writing.__name__)
        with writing.io.TFRecordWriter(path, compression) as writer:
            for record in records:
                writer.write(record)
        assert list(reading.data.TFRecordDataset([path, path], compression).as_numpy_iterator()) == records * 2
    iterator, other = (rillet.data.TFRecordDataset([path, path], compression).as_numpy_iterator() for _ in range(2))
    for _ in range(310):
        next(iterator)
    other.restore(iterator.save())
    assert list(other) == records[5:]


@pytest.mark.parametrize("place", [41, 50, 53, 57])
@pytest.mark.parametrize("truncated", [False, True])
def test_damage_follows_the_good_records(place, truncated, tmp_path):
    path = tmp_path / "damaged.tfrecord"
    with rillet.io.TFRecordWriter(path) as writer:
        for record in b"abcd", b"efgh", b"ijkl":
            writer.write(record)
    data = path.read_bytes()
    path.write_bytes(data[:place] if truncated else data[:place] + b"\xff" + data[place + 1 :])
    iterator = rillet.data.TFRecordDataset(path).as_numpy_iterator()
    assert [next(iterator), next(iterator)] == [b"abcd", b"efgh"]
    with pytest.raises(rillet.errors.DataLossError, match=r"damaged\.tfrecord.*byte 40"):
        next(iterator)


def test_files_are_read_as_in_tensorflow(tmp_path, tensorflow):
    for number in range(3):
        rows = [f'{row},{row / 4},"a,\n{number}",{"" if row % 3 else 2**40}' for row in range(4 + number)]
        (tmp_path / f"{number}.csv").write_text("\r\n".join(["n,x,text,big", *rows]))
    (tmp_path / "lines.gz").write_bytes(gzip.compress(b"one\n\ntwo\n") + gzip.compress(b"three"))
    with rillet.io.TFRecordWriter(tmp_path / "examples") as writer:
        for number in range(40):
            example = rillet.train.Example()
            example.features.feature["n"].int64_list.value.append(number)
            example.features.feature["v"].float_list.value.extend([0.5] * (number % 3))
            writer.write(example.SerializeToString())

    def read(tf):
        data, pattern = tf.data, str(tmp_path / "*.csv")
        examples, fixed = data.TFRecordDataset(str(tmp_path / "examples")), {"n": tf.io.FixedLenFeature([], tf.int64)}
        datasets = [
            data.TextLineDataset(data.Dataset.list_files(pattern, seed=2), num_parallel_reads=2),
            data.TextLineDataset(str(tmp_path / "lines.gz"), "GZIP"),
            data.FixedLengthRecordDataset(str(tmp_path / "0.csv"), 1, 3, 9),
            data.experimental.make_csv_dataset(pattern, 4, label_name="n", num_epochs=2, shuffle_seed=1),
            examples.map(lambda x: tf.io.parse_single_example(x, fixed)).batch(32),
            examples.map(lambda x: tf.io.parse_single_example(x, {"v": tf.io.VarLenFeature(tf.float32)})).batch(32),
        ]
        return [plain([x for x in dataset]) for dataset in datasets]  # noqa: C416

    assert read(rillet) == read(tensorflow)


def test_options_merge():
    first, second = rillet.data.Options(), rillet.data.Options()
    first.experimental_deterministic, first.threading.private_threadpool_size = False, 2
    second.experimental_distribute.auto_shard_policy = rillet.data.experimental.AutoShardPolicy.DATA
    merged = D.range(3).with_options(first).batch(2).with_options(second).repeat().options()
    assert (merged.deterministic, merged.threading.private_threadpool_size) == (False, 2)
    assert merged.experimental_distribute.auto_shard_policy.name == "DATA"
    with pytest.raises(AttributeError, match="determinism"):
        first.determinism = True


@pytest.mark.parametrize(
    "mistake",
    [
        lambda tf, D: D.range(3).batch(0),
        lambda tf, D: D.range(3).shuffle(0),
        lambda tf, D: D.range(3).shard(2, 2),
        lambda tf, D: D.range(1, 3, 0),
        lambda tf, D: D.from_tensor_slices(([1, 2], [3])),
        lambda tf, D: D.from_tensor_slices(1),
        lambda tf, D: D.range(3).filter(lambda x: x),
        lambda tf, D: D.range(3).concatenate(D.from_tensors(1.0)),
        lambda tf, D: D.range(3).get_single_element(),
        lambda tf, D: len(D.range(3).repeat()),
        lambda tf, D: list(growing(tf, D).batch(2)),
        lambda tf, D: list(growing(tf, D).padded_batch(2, [1])),
        lambda tf, D: list(D.from_generator(lambda: [[1]], output_signature=tf.TensorSpec([], tf.int32))),
        lambda tf, D: list(D.range(3).apply(tf.data.experimental.assert_cardinality(2))),
        lambda tf, D: list(tf.data.TextLineDataset("no such file")),
        lambda tf, D: D.list_files("no such file*"),
    ],
)
def test_mistakes_raise_tensorflows_errors(mistake, tensorflow):
    kinds = []
    for tf in rillet, tensorflow:
        with pytest.raises((TypeError, ValueError, tf.errors.OpError)) as caught:
            mistake(tf, tf.data.Dataset)
        kinds.append(caught.type.__name__)
    assert kinds[0] == kinds[1]


@pytest.mark.parametrize("initial", [None, [0.8, 0.2], [0.5, 0.5]])
def test_rejection_resample_keeps_tensorflows_elements(initial, tensorflow):
    def elements(tf):
        pairs = tf.data.Dataset.range(60).enumerate()
        return plain(list(pairs.rejection_resample(lambda x, _: tf.cast(x % 5 == 0, tf.int32), [0.5] * 2, initial, 1)))

    assert elements(rillet) == elements(tensorflow)


def test_a_generator_yields_optionals_that_have_no_spec():
    empty, spec = rillet.experimental.Optional.empty(None), (rillet.TensorSpec([]), rillet.OptionalSpec(None))
    [(number, optional)] = rillet.data.Dataset.from_generator(lambda: [(1.0, empty)], output_signature=spec)
    assert number == 1 and not optional.has_value()
    assert not rillet.OptionalSpec(spec[0]).is_compatible_with(empty)


def test_batch_sizes_are_found_as_in_tensorflow(tensorflow):
    from tensorflow.python.data.experimental.ops import distribute

    def datasets(D):
        rows = D.range(20)
        threes = rows.batch(3)
        yield from (threes, threes.map(abs), rows.batch(4, True).map(abs), rows.padded_batch(5))
        yield threes.shuffle(2).cache().repeat().skip(1).take(3).shard(2, 0).prefetch(1)
        yield from (D.zip(threes, threes), D.zip(threes, rows.batch(4)), threes.concatenate(threes))

    expected = [int(distribute.compute_batch_size(each)) for each in datasets(tensorflow.data.Dataset)]
    assert [int(compute_batch_size(each)) for each in datasets(rillet.data.Dataset)] == expected
