"""TensorFlow 1's conditionals, loops and `TensorArray`s, in graphs that TensorFlow built."""

import itertools

import numpy as np
import pytest
from harness import floats
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rillet
from rillet._src.graph.pruning import prune
from rillet._src.graph.support import nested_nodes
from rillet._src.ops.resources import Resources


def converted(pair, feeds, fetches):
    feeds, fetches = ([pair.graph.get_tensor_by_name(x.name) for x in side] for side in (feeds, fetches))
    return [node.type for node in nested_nodes(prune(pair.graph, feeds, fetches, [], Resources()).nodes)]


def test_nested_conditionals(v1, both):
    x, p, q = v1.placeholder(v1.float32, [2]), v1.placeholder(v1.bool, []), v1.placeholder(v1.bool, [])
    a, b = v1.cond(p, lambda: (v1.cond(q, lambda: x * 2, lambda: x + 1), x), lambda: (-x, v1.ones([3])))
    c = v1.cond(p, lambda: a * a, lambda: v1.cond(p, lambda: a - 100, lambda: a + 3))
    pair = both()
    for first, second in itertools.product([False, True], repeat=2):
        pair.run([a, b, c], {x: [1, 2], p: first, q: second})
    assert converted(pair, [x, p, q], [a, b]).count("StatelessIf") == 2


def test_only_the_branch_that_is_taken_has_effects(v1, both):
    p, variable = v1.placeholder(v1.bool, []), v1.Variable(0)
    step = v1.cond(p, lambda: v1.assign_add(variable, 1).op, v1.no_op)
    value = v1.cond(p, lambda: v1.assign_add(variable, 10), lambda: v1.assign_sub(variable, 100))
    pair = both()
    pair.run(variable.initializer)
    for fetch, taken in itertools.product([step, value], [True, False]):
        pair.run(fetch, {p: taken})
        pair.run(variable)


def test_a_default_decides_a_branch_unless_it_is_fed(v1, both):
    x, training = v1.placeholder(v1.float32), v1.placeholder_with_default(False, [])
    y = v1.cond(training, lambda: x * 2, lambda: x + 5)
    pair = both()
    pair.run(y, {x: 1})
    pair.run(y, {x: 1, training: True})
    assert converted(pair, [x], [y]) == ["Const", "AddV2"]


def test_raw_switches_and_merges(v1, both):
    raw, x, p = v1.raw_ops, v1.placeholder(v1.float32), v1.placeholder(v1.bool)
    otherwise, then = raw.Switch(data=x, pred=p)
    doubled = then * 2
    merged = raw.Merge(inputs=[otherwise, doubled])
    with v1.control_dependencies([doubled]):
        trigger = raw.ControlTrigger()
    with v1.control_dependencies([trigger]):
        always = x + 1
    pair = both()
    for taken in False, True:
        pair.run([*merged, always, doubled.op], {x: 3, p: taken})
    pair.run(doubled, {x: 3, p: True})
    pair.refuses("InvalidArgumentError", doubled, {x: 3, p: False})
    pair.run(doubled, {then: 4})


def test_a_variable_passes_through_reference_ops(v1, both):
    raw, variable, p = v1.raw_ops, v1.Variable(1), v1.placeholder(v1.bool)
    otherwise, then = raw.RefSwitch(data=variable, pred=p)
    merged = raw.RefMerge(inputs=[v1.assign_add(otherwise, 1), v1.assign_add(then, 10)])
    again = v1.assign_add(merged[0], 5)
    pair = both()
    pair.run(variable.initializer)
    pair.run(list(merged), {p: True})
    pair.run(list(merged), {p: False})
    pair.run(again, {p: True})


def test_a_variable_as_a_loop_variable(v1, both):
    raw, variable = v1.raw_ops, v1.Variable(0)
    enter = raw.RefEnter(data=variable, frame_name="loop")
    one, limit = (raw.Enter(data=v1.constant(n), frame_name="loop", is_constant=True) for n in (1, 4))
    merge = raw.RefMerge(inputs=[enter, enter])[0]
    done, going = raw.RefSwitch(data=merge, pred=raw.LoopCond(input=merge < limit))
    merge.op._update_input(1, raw.RefNextIteration(data=v1.assign_add(going, one)))
    result = raw.RefExit(data=done)
    pair = both()
    pair.run(variable.initializer)
    assert pair.run(result) == pair.run(variable) == [4]


def test_nested_loops_with_conditionals(v1, both):
    n, x = v1.placeholder(v1.int32, []), v1.placeholder(v1.float32, [2])

    def outer(i, total):
        def inner(j, y):
            return j + 1, v1.cond(v1.equal(j % 2, 0), lambda: y * 0.5 + x, lambda: y - 1)

        return i + 1, total + v1.while_loop(lambda j, y: j < i, inner, [0, total])[1]

    count, total = v1.while_loop(lambda i, _: i < n, outer, [0, x])
    guarded = v1.cond(n > 2, lambda: v1.while_loop(lambda y: y[0] < 50, lambda y: y * 2, [x]), lambda: x)
    pair = both()
    for steps in 0, 1, 4:
        pair.run([count, total, guarded], {n: steps, x: [1, 2]})
    assert "Mul" not in converted(pair, [n], [count])


def test_a_loop_that_grows_a_tensor_and_writes_a_variable(v1, both):
    variable = v1.Variable(0)

    def body(i, rows):
        with v1.control_dependencies([v1.assign_add(variable, i)]):
            return i + 1, v1.concat([rows, rows[-1:] + 1], 0)

    shapes = [v1.TensorShape([]), v1.TensorShape([None])]
    _, rows = v1.while_loop(lambda i, _: i < 4, body, [0, v1.ones([1])], shapes, parallel_iterations=1)
    pair = both()
    for fetch in variable.initializer, rows, variable:
        pair.run(fetch)


def test_the_inside_of_a_loop_cannot_be_fetched(v1, both):
    inside = []
    v1.while_loop(lambda i: i < 3, lambda i: inside.append(i + 1) or inside[0], [0])
    with pytest.raises(rillet.errors.InvalidArgumentError, match="inside a while loop"):
        both().mine.run(inside[0].name)


def test_the_usual_tensor_arrays_become_lists(v1, both):
    x, weights = v1.placeholder(v1.float32, [None, 3]), v1.constant(floats(3, 3))
    scanned = v1.scan(lambda state, row: v1.tanh(v1.linalg.matvec(weights, state) + row), x, v1.zeros([3]))
    mapped = v1.map_fn(lambda row: v1.cond(row[0] > 0, lambda: row * 2, lambda: -row), x)
    pair = both()
    for rows in 1, 5, 0:
        pair.run([scanned, mapped], {x: floats(rows, 3)})
    used = {name for name in converted(pair, [x], [scanned, mapped]) if name.startswith("Tensor")}
    assert used <= {f"TensorList{name}" for name in ("Reserve", "FromTensor", "GetItem", "SetItem", "Stack", "Length")}


def test_unusual_tensor_arrays(v1, both):
    x = v1.placeholder(v1.float32, [None, 2])
    growing = v1.TensorArray(v1.float32, 0, dynamic_size=True)
    _, growing = v1.while_loop(lambda i, _: i < 3, lambda i, a: (i + 1, a.write(i, x[i] * 2)), [0, growing])
    scattered = v1.TensorArray(v1.float32, 4, clear_after_read=False).scatter([3, 0, 1], x).write(2, [7.0, 8.0])
    ragged = v1.TensorArray(v1.float32, 2, infer_shape=False).write(0, x).write(1, x[:1])
    fetches = [growing.stack(), scattered.gather([2, 3]), scattered.size(), scattered.stack(), ragged.concat()]
    both().run(fetches, {x: floats(3, 2)})


def test_gradients_that_the_file_holds(v1, both):
    x, p, weights = v1.placeholder(v1.float32, [None, 2]), v1.placeholder(v1.bool, []), v1.constant(floats(2))
    branched = v1.cond(p, lambda: v1.exp(x * weights) * x, lambda: v1.tanh(x))
    looped = v1.scan(lambda s, row: v1.cond(row[0] > 0, lambda: v1.sin(s * weights), lambda: s * row), x, v1.ones([2]))
    fetches = [v1.gradients(v1.reduce_sum(v1.square(y)), [x, weights]) for y in (branched, looped)]
    pair = both()
    for taken in False, True:
        pair.run(fetches, {x: floats(4, 2), p: taken})


PROGRAMS = st.recursive(
    st.sampled_from([("scale",), ("shift",)]),
    lambda inner: st.one_of(
        st.tuples(st.sampled_from(["then", "sum"]), inner, inner),
        st.tuples(st.just("cond"), st.integers(0, 2), inner, inner),
        st.tuples(st.just("loop"), st.integers(0, 2), inner),
    ),
    max_leaves=6,
)


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(PROGRAMS)
def test_any_nesting_agrees_in_value_and_gradient(v1, both, program):
    def build(program, x):
        match program:
            case ("scale",):
                return v1.sin(x) * 1.5
            case ("shift",):
                return x + start
            case "then", first, second:
                return build(second, build(first, x))
            case "sum", first, second:
                return build(first, x) + build(second, x)
            case "cond", flag, first, second:
                return v1.cond(x > 0 if flag == 2 else flags[flag], lambda: build(first, x), lambda: build(second, x))
            case "loop", count, body:
                return v1.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, build(body, y)), [0, x])[1]

    with v1.Graph().as_default():
        start, flags = v1.placeholder(v1.float64, []), [v1.placeholder(v1.bool, []) for _ in range(2)]
        result = build(program, start)
        fetches = [result, v1.gradients(result, start)]
        pair = both()
    for value, *chosen in (0.7, True, False), (-0.4, False, True), (np.pi, True, True):
        pair.run(fetches, {start: value, **dict(zip(flags, chosen))})
