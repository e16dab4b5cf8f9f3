import collections
import functools
import importlib.util
import linecache
import traceback
import types

import numpy as np
import pytest

import rillet as tf

TOTAL = 0


def agrees(function, *calls):
    """The traced function gives what the eager one gives, from a single trace."""
    traced = tf.function(function)
    for call in calls:
        arguments = [tf.constant(x) for x in (call if isinstance(call, tuple) else (call,))]
        pairs = zip(*(tf.nest.flatten(f(*arguments)) for f in (traced, function)), strict=True)
        for actual, expected in pairs:
            np.testing.assert_allclose(actual, expected, rtol=1e-6)
    return traced


def op_types(function):
    nodes = function.nodes
    held = [value for node in nodes for value in node.attrs.values() if hasattr(value, "nodes")]
    return {node.type for node in nodes}.union(*map(op_types, held))


def sign(x):
    return 1.0 if x > 0 else -1.0


def decorated(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args) * 2

    return wrapper


class Base(tf.Module):
    def scale(self, x):
        if x > 1:
            return x * 2
        return x


class Derived(Base):
    __offset = 3.0

    def scale(self, x):
        __step = 0.0
        if x > 0:
            __step = self.__offset
            x = super().scale(x)
        return x + __step

    @tf.Module.with_name_scope
    def __call__(self, x):
        return self.scale(x) if x != 2 else super().scale(x)


@tf.custom_gradient
def clipped(x):
    if x > 1:
        x = 1.0
    return x, lambda grad: grad if x < 1 else 0.0


def test_every_kind_of_callable_is_converted():
    pair = (lambda x: 1.0 if x > 0 else 2.0), (lambda x: (lambda: 3.0 if x > 0 else 4.0)())
    for callee in *pair, sign, decorated(sign), functools.partial(sign), Derived().scale, Derived(), clipped:
        agrees(callee, -1.0, 0.5, 2.0)
        agrees(lambda x, callee=callee: callee(x), -1.0, 3.0)
    agrees(lambda x: tf.map_fn(sign, x), [1.0, -2.0])


def test_state_in_attributes_items_nonlocals_and_globals():
    class Meter:
        def add(self, x):
            self.total += x

    def function(x):
        global TOTAL
        TOTAL, calls, meter, parts = 0, 0, Meter(), {"low": 0.0, "high": [0.0]}
        meter.total, meter.last = tf.constant(0.0), 0.0

        def count():
            nonlocal calls
            calls += 1

        for row in x:
            count()
            meter.add(row)
            meter.last = row
            if row < 2:
                parts["low"] += row
                TOTAL += 1
            else:
                parts["high"][0] += row
        return calls, meter.total, meter.last, parts, TOTAL

    agrees(function, [1.0, 2.0, 3.0], [0.0, 1.0, 5.0])


def test_structures_arrays_and_variables():
    Pair = collections.namedtuple("Pair", "low high")
    steps = tf.Variable(0)

    def function(x):
        steps.assign(0)
        kept, bounds = tf.TensorArray(tf.float32, 0, dynamic_size=True), Pair(9.0, -9.0)
        for i, (value, twice) in enumerate(zip(x, x * 2), 1):
            if value > 0:
                kept = kept.write(kept.size(), twice * float(i))
            bounds = Pair(min(bounds.low, value), max(bounds.high, value))
        while steps < 2:
            steps.assign_add(1)
        return kept.stack(), bounds, value, steps.read_value()

    agrees(function, [1.0, -2.0, 3.0], [-1.0, 2.0, -3.0])


def test_a_range_is_not_built_and_the_gradient_reserves_its_lists():
    @tf.function
    def function(x, rows, n):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = x
            for i in tf.range(1, n):
                y = y * x + float(i)
            for row in rows:
                y = y * row
        return y, tape.gradient(y, x)

    arguments = tf.constant(2.0), tf.constant([2.0, 3.0]), tf.constant(3)
    assert [float(x) for x in function(*arguments)] == [72.0, 78.0]
    types = op_types(function.get_concrete_function(*arguments).function)
    assert "TensorListReserve" in types and not types & {"Range", "TensorListPushBack"}


def test_loop_options():
    def growing(n):
        x = tf.zeros([0])
        for _ in tf.range(n):
            tf.autograph.experimental.set_loop_options(shape_invariants=[(x, tf.TensorShape([None]))])
            x = tf.concat([x, [1.0]], 0)
        return x

    @tf.function
    def bounded(x):
        while x > 0:
            tf.autograph.experimental.set_loop_options(maximum_iterations=3)
            x += 1
        return x

    agrees(growing, 0, 3)
    assert int(bounded(tf.constant(1))) == 4


def test_objects_join_loops_through_the_hook():
    class Countdown:
        left = tf.Variable(3)

        def __rillet_for__(self):
            def fetch():
                value = self.left.assign_sub(1) + 1
                return collections.namedtuple("Optional", "has_value get_value")(lambda: value > 0, lambda: value)

            return fetch

    @tf.function
    def function(stream):
        total = 0
        for i, value in enumerate(stream):
            total += value * 10 ** int(i)
        return total

    assert int(function(Countdown())) == 123


def test_assert_and_print_run_on_every_call(capsys):
    @tf.function
    def function(x):
        print("tracing")
        assert x > 0, "not positive"
        print("x is", x)

    function(tf.constant(1)), function(tf.constant(2))
    assert capsys.readouterr().out == "tracing\nx is 1\nx is 2\n"
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"not positive.*test_conversion.py"):
        function(tf.constant(0))


def one_sided(x):
    if x > 0:
        y = x
    return y  # here


def mixed(x):
    y = x
    if x > 0:
        y = tf.cast(x, tf.int32)
    return y  # here


def unstarted(x):
    while x < 3:
        x, y = x + y, x  # noqa: F821, F841  # here


def reshaped(x):
    for _ in tf.range(2):  # here
        x = tf.stack([x, x])
    return x


def half_returning(x):
    if x > 0:  # here
        return x


def deep(x):
    for _ in tf.range(2):
        if x > 0:
            x = tf.matmul(x, x)  # here


def of_vector(x):
    if tf.stack([x, x]) > 0:  # here
        pass


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [
        (one_sided, ValueError, "`y` .* only one path"),
        (mixed, TypeError, "`y` .* int32 on one path and float32"),
        (unstarted, ValueError, "`y` .* no value before the loop"),
        (reshaped, ValueError, r"`x` .* shape \(2,\).*set_loop_options"),
        (half_returning, ValueError, "every path"),
        (deep, ValueError, "MatMul"),
        (of_vector, ValueError, "one element"),
    ],
)
def test_errors_point_at_the_line(function, kind, message):
    with pytest.raises(kind, match=message) as caught:
        tf.function(function)(tf.constant(1.0))
    frame = [frame for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__][-1]
    assert frame.name == function.__name__ and frame.line.endswith("# here")


def test_temporaries_may_differ_between_paths():
    def function(x):
        scratch = "text"
        if x > 0:
            scratch, other = object(), tf.ones([2])
            x += other[0] * (scratch is not None)
        for _ in tf.range(2):
            scratch = tf.ones([3])
            x += scratch[0]
        return x

    agrees(function, 1.0, -1.0)


def test_a_library_function_is_converted_only_if_it_is_traced_itself():
    of_library = types.FunctionType(sign.__code__, {**sign.__globals__, "__name__": "keras.made_up"})
    with pytest.raises(tf.errors.OperatorNotAllowedInGraphError):
        tf.function(lambda x: of_library(x))(tf.constant(-2.0))
    assert tf.function(of_library)(tf.constant(-2.0)) == sign(-2.0)


def test_conversion_can_be_turned_off():
    plain = tf.autograph.experimental.do_not_convert(sign)
    for function in tf.function(sign, autograph=False), tf.function(plain), tf.function(lambda x: plain(x)):
        with pytest.raises(tf.errors.OperatorNotAllowedInGraphError):
            function(tf.constant(1.0))


SOURCE = (
    "from __future__ import annotations\ndef f(x):\n    def g(y: Missing): return y\n    return g(1 if x > 0 else 2)\n"
)


def test_notebook_cells_and_missing_source():
    linecache.cache["<cell 1>"] = len(SOURCE), None, SOURCE.splitlines(True), "<cell 1>"
    cell, hidden = {}, {}
    exec(compile(SOURCE, "<cell 1>", "exec"), cell)
    exec(SOURCE, hidden)
    agrees(cell["f"], 1, -1)
    assert int(tf.function(hidden["f"])(1)) == 1
    with pytest.raises(tf.errors.OperatorNotAllowedInGraphError) as caught:
        tf.function(hidden["f"])(tf.constant(1))
    assert "source is not available" in caught.value.__notes__[0]


def test_an_edited_file_is_not_trusted(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text(SOURCE)
    spec = importlib.util.spec_from_file_location("edited", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    path.write_text(SOURCE.replace("1 if", "55 if"))
    assert int(tf.function(module.f)(1)) == 1


def test_python_details_are_kept():
    def function(first, /, second=2, *rest, third=3):
        def numbers():
            """Counts."""
            try:
                yield from range(5) if first else ()
            finally:
                events.append("closed")

        class Local:
            size = 1 if first else 2

        events, late = [], [lambda: i for i in range(3)]  # noqa: B023
        for number in numbers():
            if number:
                break
        events.append("after")
        names = numbers.__qualname__, numbers.__doc__, Local.__qualname__
        return events, [f() for f in late], names, sorted(locals()), eval("second + third"), f"{rest or None=}"

    with tf.Graph().as_default():
        assert tf.autograph.to_graph(function)(1) == function(1)


def test_builtins_and_discarded_expressions():
    hits = tf.Variable(0)

    def function(x):
        hits.assign(0)
        hits.assign_add(1) if x[0] > 0 else None
        x[1] > 0 and hits.assign_add(2)
        return hits + 0, any(x > 1), all([x[0] > 0, 1]), bool(x[0]), max(x), min(x[0], 1.0, x[1]), int(x[1]), len(x)

    agrees(function, [0.0, 2.5], [1.0, -1.0])


def test_a_raise_under_a_tensor_condition_is_explained():
    def function(x):
        if x < 0:
            raise KeyError("negative")

    with pytest.raises(KeyError) as caught:
        tf.function(function)(tf.constant(1))
    assert "use `assert`" in caught.value.__notes__[0]


def test_datasets():
    def function(limit):
        total = 0
        for x in tf.data.Dataset.range(9).map(lambda x: 10 * x if x % 2 == 0 else x):
            if int(x) > limit:
                break
            total += int(x)
        else:
            total = -total
        return total

    agrees(function, 30, 100)
