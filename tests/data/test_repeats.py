"""Pipelines that are built again share traces and first elements, and nobody can tell."""

import gc
import threading
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rillet as tf
from rillet._src.data import recording

Dataset = tf.data.Dataset


def values(dataset):
    return [np.asarray(element).tolist() for element in dataset]


def indices(count, size):
    """Batches of positions, as Keras makes them."""

    def batches(order):
        whole = count // size * size
        full = Dataset.from_tensor_slices(tf.reshape(tf.slice(order, [0], [whole]), [count // size, size]))
        return full.concatenate(Dataset.from_tensors(order[whole:])) if count % size else full

    return Dataset.range(1).map(lambda _: tf.range(count, dtype=tf.int64)).prefetch(1).flat_map(batches)


def test_an_equal_pipeline_is_neither_traced_nor_planned_again():
    indices(5, 2), indices(5, 2)
    assert indices(5, 2)._handle.array[()] is indices(5, 2)._handle.array[()]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from([1, 5, 70]), st.integers(1, 3), st.integers(0, 40)), max_size=5))
def test_passes_of_any_length_and_their_states_agree(passes):
    for count, size, read in passes:
        expected = [list(range(count))[start : start + size] for start in range(0, count, size)]
        iterator, resumed = (indices(count, size).as_numpy_iterator() for _ in range(2))
        assert [batch.tolist() for _, batch in zip(range(read), iterator)] == expected[:read]
        resumed.restore(iterator.save())
        assert values(resumed) == values(iterator) == expected[read:]


def test_the_function_runs_each_time_and_sees_what_has_changed():
    state, calls = {}, []

    def function(x):
        calls.append(x)
        return (
            tf.cast(x, tf.float32) * 0 + 1 / tf.constant(state["value"], tf.float32) + tf.fill([], state["value"] * 1.0)
        )

    datasets = []
    for state["value"] in (numbers := [1, 2, 1, 0.0, -0.0, True, np.float32(4), 2]):
        datasets.append(Dataset.range(1).map(function))
    with np.errstate(divide="ignore"):
        assert [values(each)[0] for each in datasets] == [1 / np.float32(x) + x for x in numbers]
    assert len(calls) == len(numbers)


def test_plain_values_that_compare_equal_are_told_apart():
    found = [Dataset.range(1).map(lambda _, x=x: tf.identity(x)).element_spec.dtype for x in (1, 1.0, True, 1)]
    assert found == [tf.int32, tf.float32, tf.bool, tf.int32]


def test_arrays_tensors_and_variables_are_never_stale():
    array, variable = np.zeros((), np.int64), tf.Variable(0, dtype=tf.int64)
    for number in range(3):
        array[...] = number
        variable.assign(number)
        for other in array, variable, tf.constant(array), tf.constant(float(number)):
            assert values(Dataset.range(2).map(lambda x, y=other: x + tf.cast(y, tf.int64))) == [number, number + 1]


def test_random_numbers_and_python_calls_are_not_remembered():
    def called(x):
        return tf.numpy_function(lambda x: np.int64(next(counter)), [x], tf.int64, stateful=False)

    counter = iter(range(100))
    for function in lambda _: tf.random.uniform([4]), called:
        dataset = Dataset.range(1).map(function)
        assert values(dataset) != values(dataset)
    shuffled = Dataset.range(1).flat_map(lambda _: Dataset.range(30).shuffle(30))
    assert values(shuffled) != values(shuffled)


def test_what_one_trace_sets_on_a_tensor_reaches_no_other():
    ragged = Dataset.range(3).map(tf.range)

    def function(x, size=None, mark=False):
        y = x + 1
        assert not hasattr(y, "mark")
        y.set_shape([size])
        if mark:
            y.mark = True
        return y

    for size, mark in (None, False), (2, False), (None, False), (3, False), (None, True), (None, True), (None, False):
        assert ragged.map(lambda x, size=size, mark=mark: function(x, size, mark)).element_spec.shape == [size]


def test_equal_ops_in_one_trace_stay_apart_for_tapes():
    def slope(_):
        a, b = tf.constant(3.0), tf.constant(3.0)
        with tf.GradientTape() as tape:
            tape.watch(a)
            product = a * b
        return tape.gradient(product, a)

    assert [values(Dataset.range(1).map(slope)) for _ in range(3)] == [[3.0]] * 3


def test_a_tensor_of_an_earlier_trace_is_refused():
    kept = []
    Dataset.range(1).map(tf.identity)
    Dataset.range(1).map(lambda x: kept.append(x * 7) or x)
    with pytest.raises(TypeError, match="another trace"):
        Dataset.range(1).map(lambda x: x + kept[0])


def test_an_error_comes_in_every_pass_after_the_same_elements():
    for _ in range(3):
        iterator = iter(Dataset.range(4).map(lambda x: tf.gather([5, 6], 3 * x % 4)))
        assert next(iterator) == 5
        for _ in range(2):
            with pytest.raises(tf.errors.InvalidArgumentError):
                next(iterator)
        assert values(iterator) == [6]


def test_a_dropped_recording_is_freed():
    def function(x):
        graphs.append(weakref.ref(x.graph))
        return Dataset.from_tensors(x).repeat(x)

    graphs = []
    for _ in range(3):
        Dataset.range(1).flat_map(function)
    recording._idle.cache_clear()
    gc.collect()
    assert not any(graph() for graph in graphs)


def test_threads_trace_at_once():
    found = {}

    def work(number):
        found[number] = [values(indices(number, 2)) for _ in range(20)]

    threads = [threading.Thread(target=work, args=[number]) for number in (2, 3, 4)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    assert found == {2: [[[0, 1]]] * 20, 3: [[[0, 1], [2]]] * 20, 4: [[[0, 1], [2, 3]]] * 20}


@pytest.mark.parametrize("rows", [3, 5000])
def test_rows_are_picked_from_repeated_data(rows):
    x, y = np.arange(rows * 4.0).reshape(rows, 4), np.arange(rows).astype(str)
    picks = np.arange(200).reshape(100, 2) % rows
    picks[50, 1] = rows
    zipped = Dataset.zip(Dataset.from_tensor_slices(picks), Dataset.from_tensors((x, y)).repeat())
    found = zipped.map(lambda i, data: (tf.gather(data[0], i), tf.gather(data[1], i), data[1])).ignore_errors()
    for (numbers, texts, whole), pick in zip(found.as_numpy_iterator(), np.delete(picks, 50, 0), strict=True):
        assert np.array_equal(numbers, x[pick])
        assert texts.astype(str).tolist() == y[pick].tolist()
        assert len(whole) == rows


def picked(data, count, size):
    return Dataset.zip(indices(count, size), Dataset.from_tensors(data).repeat()).map(lambda i, x: tf.gather(x, i))


def test_a_state_saved_after_a_remembered_first_element_resumes():
    for start in range(5):
        dataset = picked(np.arange(5) + start, 5, 2).prefetch(1)
        iterator, resumed = dataset.as_numpy_iterator(), dataset.as_numpy_iterator()
        assert next(iterator).tolist() == [start, start + 1]
        resumed.restore(iterator.save())
        assert values(resumed) == values(iterator) == [[start + 2, start + 3], [start + 4]]
    assert values(Dataset.from_tensors(1).repeat(0)) == []


def test_an_error_in_a_first_element_is_raised_once():
    for _ in range(4):
        iterator = iter(Dataset.from_tensors(2).repeat(1).map(lambda x: tf.gather([5, 6], x)))
        with pytest.raises(tf.errors.InvalidArgumentError):
            next(iterator)
        assert values(iterator) == []


def test_datasets_made_in_a_trace_are_its_own():
    def function(x, slack):
        dataset = Dataset.from_tensors(x)
        assert not hasattr(dataset, "mark")
        dataset.mark, options = True, tf.data.Options()
        options.experimental_slack = slack
        both = Dataset.from_tensors(x).with_options(options).concatenate(dataset)
        assert both.options().experimental_slack == slack
        return both

    for slack in True, True, False, True, False:
        assert values(Dataset.range(2).flat_map(lambda x, slack=slack: function(x, slack))) == [0, 0, 1, 1]
