"""Tracing, concrete functions and the repeated call."""

import copy
import gc
import inspect
import pickle
import threading
import weakref
from collections import namedtuple

import numpy as np
import pytest
from harness import assert_close, floats

import rillet as tf

Pair = namedtuple("Pair", "left right")


def count_after(tf, calls, **options):
    function = tf.function(lambda x=0, y=0: 1, autograph=False, **options)
    counts = []
    for args, kwargs in calls(tf):
        function(*args, **kwargs)
        counts.append(function.experimental_get_tracing_count())
    return counts


@pytest.mark.parametrize("reduce_retracing", [False, True])
def test_retraces_when_tensorflow_does(reduce_retracing, tensorflow):
    first, second = type("Model", (), {})(), type("Model", (), {})()

    def calls(tf):
        one, u, v = tf.ones([1]), tf.Variable(1.0), tf.Variable(2.0)
        singles = [one, one * 2, np.ones(1, "float32"), tf.ones([2]), tf.ones([3]), tf.ones([1], tf.int32)]
        singles += [np.float32(1), np.float32(2), 1, 1, 2, "a", None, first, second, first, u, v]
        singles += [[one, 1], [one, 1], (one, 1), Pair(one, 1), {"a": one, "b": 1}, {"b": 1, "a": one}]
        others = [((), {"x": one}), ((one, 0), {}), ((), {"y": one}), ((u, v), {}), ((v, u), {}), ((u, u), {})]
        return [((value,), {}) for value in singles] + others

    options = {"reduce_retracing": reduce_retracing}
    assert count_after(tf, calls, **options) == count_after(tensorflow, calls, **options)


def test_python_values_that_only_compare_equal_get_their_own_traces():
    function = tf.function(lambda x: tf.constant(x))
    for value in [1, 1.0, True, 0.0, -0.0, float("nan"), float("nan")] * 2:
        assert function(value).numpy().tobytes() == tf.constant(value).numpy().tobytes()
    assert function.experimental_get_tracing_count() == 6


def test_a_set_is_its_present_members():
    function, members = tf.function(len), set()
    for count in range(3):
        assert function(members) == count
        members.add(count)


def test_concrete_functions_also_take_their_tensors_flat():
    concrete = tf.function(lambda x: x[0] - x[1]).get_concrete_function([tf.TensorSpec([], name=name) for name in "ab"])
    one, three = tf.constant(1.0), tf.constant(3.0)
    assert concrete([one, three]) == concrete(one, three) == concrete(b=three, a=one) == -2
    assert [tensor.name for tensor in (*concrete.graph.inputs, *concrete.outputs)] == ["a:0", "b:0", "Identity:0"]


def test_repeated_calls_route_each_array_to_its_parameter():
    @tf.function
    def function(a, b, *rest, c=None, **more):
        return {"z": a - b, "a": Pair([sum(rest), None], c and c["p"] - c["q"]), "more": more}

    x, y = tf.constant(1.0), np.array(5.0, "float32")
    for _ in range(3):
        assert function(x, x)["z"] == 0
        assert function(x, y)["z"] == -4 == function(b=y, a=x)["z"] == -function(y, b=x)["z"]
        assert function(x, x, x, y, c={"q": x, "p": y}, d=y) == {"z": 0, "a": Pair([6, None], 4), "more": {"d": 5}}


def test_no_result_follows_a_later_change_to_a_numpy_argument():
    kept = tf.Variable([0.0, 0.0])

    @tf.function
    def function(x):
        kept.assign(x)
        return x, x[:1]

    for _ in range(2):
        x = np.ones(2, "float32")
        whole, part = function(x)
        x[:] = 7
        assert [*whole, *part, *kept] == [1] * 5


def test_arguments_that_need_conversion():
    function = tf.function(lambda x, s: (x * 2, s + "!"), [tf.TensorSpec([None]), tf.TensorSpec([], tf.string)])
    for x in [np.ones(2), [1, 1], np.ones(4, ">f4")[::2], tf.Variable([1.0, 1.0])] * 2:
        doubled, text = function(x, s=np.array("é", object))
        assert_close(doubled, np.full(2, 2, "float32"))
        assert text.numpy() == "é!".encode()
    assert function.experimental_get_tracing_count() == 1


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {}, "`ids` is missing"),
        ((), {"idz": [1]}, "unknown argument `idz`"),
        (([1],), {"ids": [1]}, "two values for `ids`"),
        (([1], 2, 3), {}, "takes 2 positional"),
        (([1], 3), {}, "`scale` must be 2, but is 3"),
        (([[1]],), {}, r"must be int32\(None,\), but is int32\(1, 1\)"),
        ((np.array([1.5]),), {}, r"must be int32\(None,\), but is float64\(1,\)"),
        ((tf.constant([1], tf.int64),), {}, r"but is int64\(1,\)"),
        ((None,), {}, "but is None"),
    ],
)
def test_wrong_arguments_say_what_is_expected(args, kwargs, message):
    concrete = tf.function(lambda ids, scale: ids * scale).get_concrete_function(tf.TensorSpec([None], tf.int32), 2)
    assert concrete([3]) == 6
    with pytest.raises(TypeError, match=message) as raised:
        concrete(*args, **kwargs)
    assert "(ids: int32(None,), scale: 2)" in str(raised.value)
    assert isinstance(raised.value, tf.errors.InvalidArgumentError)


def test_concrete_functions_describe_themselves():
    weight, frozen = tf.Variable(2.0), tf.Variable(1.0, trainable=False)
    function = tf.function(lambda x, pair: {"y": x * weight + frozen, "none": None})
    specs = tf.TensorSpec([2, None]), Pair(tf.TensorSpec(None, name="any"), 2.0)
    concrete = function.get_concrete_function(*specs)
    assert concrete.structured_input_signature == ((tf.TensorSpec([2, None], name="x"), specs[1]), {})
    assert [tensor.shape for tensor in concrete.inputs[:2]] == [[2, None], None]
    assert concrete.output_shapes == {"y": [2, None], "none": None}
    assert (len(concrete.variables), [v.ref() for v in concrete.trainable_variables]) == (2, [weight.ref()])
    assert "x: float32(2, None)" in concrete.pretty_printed_signature()
    assert function.get_concrete_function(tf.ones([2, 5]), Pair(tf.ones([]), 2.0)) is concrete


def test_effects_keep_program_order_also_in_tensorflow(tensorflow):
    def steps(v):
        before = v.read_value()
        v.assign(before * 2)
        tf.function(lambda: v.assign_add(1.0))()
        tf.cond(before > 0, lambda: v.assign(v * 10), lambda: v * 1)
        v.assign_add(before)

    v = tf.Variable(1.0)
    assert tf.function(steps)(v) is None
    assert v == 31
    with tf.Graph().as_default() as graph:
        w = tf.Variable(1.0)
        tf.identity(tf.function(lambda: (steps(w), w.value())[1])(), name="result")
    with tensorflow.Graph().as_default(), tensorflow.compat.v1.Session() as session:
        tensorflow.import_graph_def(
            tensorflow.compat.v1.GraphDef.FromString(graph.as_graph_def().SerializeToString()), name=""
        )
        session.run(w.initializer.name)
        assert session.run("result:0") == 31


def test_a_variable_argument_may_be_one_that_the_body_also_captures():
    captured, other, third = tf.Variable(1.0), tf.Variable(10.0), tf.Variable(100.0)

    @tf.function
    def slope(source):
        with tf.GradientTape() as tape:
            y = 3 * captured + source * source
        return tape.gradient(y, source)

    for _ in range(2):
        assert [slope(v) for v in (other, captured, third)] == [20, 5, 200]
    assert slope.experimental_get_tracing_count() == 2
    assert tf.function(lambda v: slope(v))(captured) == 5


def test_state_that_is_looked_up_by_variable_is_not_shared():
    first, second = tf.Variable(0.0), tf.Variable(0.0)
    steps = {first.ref(): 1.0, second.ref(): 2.0}
    update = tf.function(lambda v: v.assign_add(steps[v.ref()]))
    assert [update(v) for v in (first, second, first, second)] == [1, 2, 2, 4]


class Counter(tf.Module):
    total = None

    @tf.function
    def __call__(self, x):
        if self.total is None:
            self.total = tf.Variable(tf.zeros_like(x))
            self.start = tf.Variable(x * tf.random.uniform([], 1, 2))
        return self.total.assign_add(x)


def test_methods_make_their_variables_on_the_first_call():
    first, second, x = Counter(), Counter(), tf.constant(2.0)
    assert [first(x), first(x), second(x), first(x), Counter()(x)] == [2, 4, 2, 6, 2]
    assert 2 <= first.start < 4
    with pytest.raises(ValueError, match="each time it is traced"):
        tf.function(lambda: tf.Variable(1.0))()
    with pytest.raises(ValueError, match="no value yet"):
        Counter().__call__.get_concrete_function(tf.TensorSpec([]))


def test_a_deep_copy_of_a_model_uses_its_own_variables():
    class Model(tf.Module):
        def __init__(self):
            self.w, self.traced = tf.Variable(1.0), tf.function(self.read)

        def read(self):
            return self.w * 1

    original = Model()
    original.traced()
    twin = copy.deepcopy(original)
    twin.w.assign(2.0)
    assert [original.traced(), twin.traced()] == [1, 2]


def test_arrays_go_with_their_owner_without_the_cycle_collector():
    gc.disable()
    try:
        counter, by_argument = Counter(), tf.function(lambda model, x: model(x))
        for _ in range(2):
            counter(tf.ones([100]))
            with tf.GradientTape() as tape:
                y = counter(tf.ones([100])) * counter.total
            tape.gradient(y, counter.total)
        storage = weakref.ref(counter.total.handle.numpy())
        del counter, tape, y
        assert storage() is None
        counter = Counter()
        by_argument(counter, tf.ones([100]))
        storage = weakref.ref(counter.total.handle.numpy())
        del counter
        assert storage() is None
    finally:
        gc.enable()


def test_threads_share_one_trace():
    function, results = tf.function(lambda x: tf.reduce_sum(x * x)), {}
    inputs = [floats(3, seed=seed) for seed in range(6)]
    threads = [threading.Thread(target=lambda i=i: results.update({i: function(inputs[i])})) for i in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert function.experimental_get_tracing_count() == 1
    for i, x in enumerate(inputs):
        assert_close(results[i], (x * x).sum())


def test_nested_functions_are_call_nodes_and_may_capture():
    v = tf.Variable(1.0)
    pure, reading = tf.function(lambda x: x + 1), tf.function(lambda x: x + v)
    outer = tf.function(lambda x: tf.function(lambda: reading(pure(x)) * x)() + pure(x))
    assert outer(tf.constant(2.0)) == 11
    kinds = [node.type for node in outer.get_concrete_function(tf.constant(2.0)).graph.get_operations()]
    assert [kind for kind in kinds if "Call" in kind] == ["StatefulPartitionedCall", "PartitionedCall"]


def test_a_tensor_cannot_leave_its_trace():
    leaked = []
    tf.function(leaked.append)(tf.ones([]))
    for use in tf.exp, tf.function(tf.exp), lambda x: tf.function(lambda: x + 1)():
        with pytest.raises(TypeError, match=r"graph|trace"):
            use(leaked[0])


def test_composite_tensors_pass_through():
    function = tf.function(lambda slices: tf.IndexedSlices(slices.values * 2, slices.indices))
    for value in 1.0, 2.0:
        result = function(tf.IndexedSlices(tf.constant([value]), tf.constant([3])))
        assert (result.values, result.indices, result.dense_shape) == (2 * value, 3, None)
    assert function.experimental_get_tracing_count() == 1


def test_running_eagerly():
    function = tf.function(lambda x: tf.executing_eagerly(), jit_compile=True)
    assert not function(1) and not function(1)
    tf.config.run_functions_eagerly(True)
    try:
        assert function(1) is True
    finally:
        tf.config.run_functions_eagerly(False)
    assert not function(1)


def test_what_sonnet_asks_of_functions(tensorflow):
    def facts(tf):
        class Scale(tf.Module):
            def __init__(self):
                self.weight, self.activation = tf.Variable(2.0), pickle.loads(pickle.dumps(tf.tanh))

            def __call__(self, x):
                with tf.xla.experimental.jit_scope():
                    return tf.xla.experimental.compile(lambda x: self.activation(x * self.weight), [x])

        scale = tf.function(Scale())
        [result] = scale(0.25)
        return round(float(result), 5), float(scale.weight), tf.Module("a").name_scope.name

    assert facts(tf) == facts(tensorflow)


def test_the_signature_of_a_method_has_no_self():
    class Scaler:
        @tf.function
        def scale(self, x, by=2):
            return x * by

    assert list(inspect.signature(Scaler().scale).parameters) == ["x", "by"]
    assert list(inspect.signature(Scaler.scale).parameters) == ["self", "x", "by"]


def test_a_traced_integer_that_is_known_is_an_int():
    @tf.function(input_signature=[tf.TensorSpec([None, 3])], autograph=False)
    def pick(x):
        for unknown in tf.shape(x)[0], tf.constant(1.0), tf.constant([1]):
            with pytest.raises(TypeError, match="Python int"):
                int(unknown)
        return [5, 6, 7][tf.rank(x)] * int(tf.shape(x)[1])

    assert pick(tf.zeros([2, 3])) == 21
