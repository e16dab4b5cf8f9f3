"""Input pipelines that TensorFlow built run in a loaded graph, or can be fed past."""

import numpy as np
import pytest
from harness import assert_close

import rillet as tf

VALUES = np.arange(1, 12, dtype=np.float32)
# Each takes TensorFlow, a dataset of `VALUES`, and a scalar that its functions may capture.
PIPELINES = {
    "maps": lambda t, d, k: d.map(lambda x: {"a": x * k, "b": t.strings.as_string(x)}).map(lambda e: e["b"], 4),
    "tests": lambda t, d, k: d.filter(lambda x: x > k).take_while(lambda x: x < 9),
    "scan": lambda t, d, k: d.scan(0.0, lambda total, x: (total + x * k, total)),
    "order": lambda t, d, k: d.shuffle(4, 7).cache().repeat(2).skip(1).take(15).shard(2, 1).prefetch(2),
    "batches": lambda t, d, k: d.batch(3, True).unbatch().batch(4, num_parallel_calls=2),
    "padding": lambda t, d, k: d.map(lambda x: t.range(x)).padded_batch(4, [None], -1.0),
    "joins": lambda t, d, k: t.data.Dataset.zip(d.concatenate(d), t.data.Dataset.range(3, 90, 5)).enumerate(),
    "flat": lambda t, d, k: d.flat_map(lambda x: t.data.Dataset.from_tensors(x * k).repeat(2)),
    "turns": lambda t, d, k: d.interleave(lambda x: t.data.Dataset.from_tensors(x).repeat(3), 2, 2),
    "parallel turns": lambda t, d, k: d.interleave(lambda x: t.data.Dataset.from_tensors(x).repeat(3), 3, 1, 2),
    "fused": lambda t, d, k: d.apply(t.data.experimental.map_and_batch(lambda x: x + k, 4)),
    "sparse": lambda t, d, k: (
        d.map(lambda x: t.sparse.from_dense([x, 0, k])).batch(4).map(lambda x: t.sparse.to_dense(x))
    ),
    "ragged": lambda t, d, k: (
        d.map(lambda x: t.ragged.range([x, k])).batch(4).map(lambda x: x.to_tensor())
    ),
}  # fmt: skip


def drain(pair, element, feeds=None):
    """Compares every element, and gives their number."""
    for count in range(100):
        try:
            pair.run(element, feeds)
        except tf.errors.OutOfRangeError:
            pair.refuses("OutOfRangeError", pair.v1.nest.flatten(element)[0], feeds)
            return count


@pytest.mark.parametrize("name", PIPELINES)
def test_an_initializable_iterator(tensorflow, v1, both, name):
    values, scalar = v1.placeholder("float32", [None]), v1.placeholder("float32", [])
    dataset = PIPELINES[name](tensorflow, tensorflow.data.Dataset.from_tensor_slices(values), scalar)
    iterator = v1.data.make_initializable_iterator(dataset)
    element, pair = iterator.get_next(), both()
    pair.refuses("FailedPreconditionError", v1.nest.flatten(element)[0])
    for given in VALUES, VALUES[2:]:
        pair.run(iterator.initializer, {values: given, scalar: 2})
        assert drain(pair, element) > 1


def test_one_shot_iterators_through_a_handle(tensorflow, v1, both):
    handles = [v1.data.make_one_shot_iterator(tensorflow.data.Dataset.range(n, 9)).string_handle() for n in (0, 5)]
    chosen = v1.placeholder("string", [])
    element = v1.data.Iterator.from_string_handle(chosen, "int64").get_next()
    session = both().mine
    first, second = session.run([handle.name for handle in handles])
    assert [session.run(element.name, {chosen.name: each}) for each in (first, second, first)] == [0, 5, 1]
    with pytest.raises(tf.errors.NotFoundError, match="no iterator has the handle"):
        session.run(element.name, {chosen.name: "other"})


def test_the_forms_of_older_versions(tensorflow, v1, both):
    ops, scalars = tensorflow.raw_ops, {"output_types": ["int64"], "output_shapes": [[]]}
    rows = {"output_types": ["int64"], "output_shapes": [None]}
    dataset = ops.RangeDataset(start=0, stop=11, step=1, **scalars)
    dataset = ops.BatchDataset(input_dataset=dataset, batch_size=3, **rows)
    dataset = ops.PaddedBatchDataset(
        input_dataset=dataset, batch_size=2, padded_shapes=[[4]], padding_values=[np.int64(9)], output_shapes=[None]
    )
    dataset = ops.ModelDataset(input_dataset=dataset, **rows)
    iterator, deleter = ops.AnonymousIteratorV2(**rows)
    with v1.control_dependencies([ops.MakeIterator(dataset=dataset, iterator=iterator)]):
        first = ops.IteratorGetNextSync(iterator=iterator, **rows)
    with v1.control_dependencies(first):
        deleted = ops.DeleteIterator(handle=iterator, deleter=deleter)
    # Today's TensorFlow fails on the first of these batches.
    assert both().mine.run([first[0].name, deleted.name])[0].tolist() == [[0, 1, 2, 9], [3, 4, 5, 9]]


@pytest.mark.parametrize("kind", ["TFRecordDataset", "TextLineDataset", "FixedLengthRecordDataset"])
def test_only_the_files_that_are_fed_are_read(tensorflow, v1, both, tmp_path, kind):
    path = str(tmp_path / "data")
    with tf.io.TFRecordWriter(path) as writer:
        writer.write(b"one\nmore")
    paths = v1.placeholder_with_default([path], [None])
    dataset = getattr(tensorflow.data, kind)(paths, *[4] * kind.startswith("Fixed"))
    iterator = v1.data.make_initializable_iterator(dataset)
    element, pair = iterator.get_next(), both()
    pair.run(iterator.initializer, {paths: [path]})
    assert drain(pair, element)
    pair.run(iterator.initializer)
    with pytest.raises(tf.errors.PermissionDeniedError, match="may not read"):
        pair.mine.run(element.name)


def test_a_cache_in_a_file_is_refused(tensorflow, v1, both, tmp_path):
    iterator = v1.data.make_initializable_iterator(tensorflow.data.Dataset.range(3).cache(str(tmp_path / "cache")))
    with pytest.raises(tf.errors.UnimplementedError, match="not in the file"):
        both().mine.run(iterator.initializer.name)


@pytest.mark.parametrize(("dtype", "shape"), [("float64", []), ("int64", [1000]), ("variant", [])])
def test_an_element_must_be_as_its_node_states(tensorflow, v1, both, dtype, shape):
    iterator = v1.data.make_one_shot_iterator(tensorflow.data.Dataset.range(3))
    [element] = tensorflow.raw_ops.IteratorGetNext(
        iterator=iterator._iterator_resource, output_types=[dtype], output_shapes=[shape]
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match="IteratorGetNext"):
        both().mine.run(element.op.name)


def test_feeding_past_a_generator_and_a_queue(tensorflow, v1, both):
    dataset = tensorflow.data.Dataset.from_generator(list, output_signature=tensorflow.TensorSpec([2]))
    generated, queued = v1.data.make_one_shot_iterator(dataset).get_next(), v1.FIFOQueue(9, "float32").dequeue()
    total, pair = generated + queued, both()
    assert pair.run(total, {generated: [1, 2], queued: 3})[0].tolist() == [4, 5]
    with pytest.raises(tf.errors.NotFoundError, match="FIFOQueueV2"):
        pair.mine.run(total.name, {generated.name: [1, 2]})


def test_a_saved_function_that_loops_over_datasets(tensorflow, tmp_path):
    data, model = tensorflow.data.Dataset, tensorflow.Module()
    model.weight = tensorflow.Variable(2.0)

    @tensorflow.function(input_signature=[tensorflow.TensorSpec([None])])
    def totals(values):
        rows, first, second = data.from_tensor_slices(values), 0.0, 0.0
        for batch in rows.shuffle(3).cache().batch(4):
            first += model.weight * tensorflow.reduce_sum(batch)
        for value in iter(rows.map(lambda x: x * model.weight)):
            second += value
        return first, second, rows.batch(99).get_single_element(), rows.cardinality()

    model.totals = totals
    tensorflow.saved_model.save(model, str(tmp_path))
    loaded = tf.saved_model.load(tmp_path)
    for values, weight in (VALUES, 2.0), (VALUES[:3], 5.0):
        for each in model, loaded:
            each.weight.assign(weight)
        for mine, theirs in zip(loaded.totals(values), totals(values), strict=True):
            assert_close(mine.numpy(), theirs.numpy())
