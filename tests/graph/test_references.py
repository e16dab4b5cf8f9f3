"""Reference variables, in graphs that TensorFlow built."""

import numpy as np
import pytest
from harness import floats


def test_assignments(v1, both):
    variable = v1.Variable([1.0, 2.0])
    is_set = v1.is_variable_initialized(variable)
    steps = [v1.assign_add(variable, [1.0, 1.0]), v1.assign_sub(variable, [0.5, 3.0]), v1.assign(variable, [7.0, 8.0])]
    value = v1.placeholder(v1.float32)
    checked, unchecked = (v1.assign(variable, value, validate_shape=flag) for flag in (True, False))
    chained = v1.assign_add(v1.assign(variable, [1.0, 1.0]), [2.0, 3.0])
    pair = both()
    pair.run(is_set)
    pair.refuses("FailedPreconditionError", variable.value())
    pair.refuses("FailedPreconditionError", steps[0])
    pair.refuses("InvalidArgumentError", checked, {value: [1.0]})
    pair.run(variable.initializer)
    for fetch in [is_set, *steps, chained, variable]:
        pair.run(fetch)
    pair.refuses("InvalidArgumentError", checked, {value: [1.0, 2.0, 3.0]})
    pair.run(unchecked, {value: [1.0, 2.0, 3.0]})
    pair.run(variable.value())


def test_a_read_follows_the_writes_that_it_depends_on(v1, both):
    variable = v1.Variable(1.0)
    before = variable * 10
    with v1.control_dependencies([before]):
        write = v1.assign_add(variable, 1.0)
    with v1.control_dependencies([write]):
        after = [variable * 10, variable.read_value()]
    pair = both()
    pair.run(variable.initializer)
    assert pair.run([before, after]) == [10, 20, 2]


def test_a_fed_variable_is_not_read(v1, both):
    variable = v1.Variable(1.0)
    doubled = variable * 2
    pair = both()
    assert pair.run(doubled, {variable: 4.0}) == [8]
    assert pair.run(doubled, {variable.value(): 5.0}) == [10]


def test_variables_with_one_shared_name_are_one(v1, both):
    first, second, other = (
        v1.raw_ops.VariableV2(shape=[], dtype=v1.int32, shared_name="n", container=container)
        for container in ("", "", "other")
    )
    write = v1.assign(first, 3)
    pair = both()
    pair.run(write)
    pair.run(second)
    pair.refuses("FailedPreconditionError", other)


def test_the_first_variable_op(v1, both):
    variable = v1.raw_ops.Variable(shape=[], dtype=v1.string)
    write = v1.assign(v1.raw_ops.RefIdentity(input=variable), b"a")
    pair = both()
    pair.run(write)
    pair.run(variable)


def test_a_temporary_variable_is_new_on_each_run(v1, both):
    variable = v1.raw_ops.TemporaryVariable(shape=[2], dtype=v1.float32, var_name="sum")
    total = v1.assign_add(v1.assign(variable, [1.0, 2.0]), [3.0, 4.0])
    result = v1.raw_ops.DestroyTemporaryVariable(ref=total, var_name="sum")
    pair = both()
    pair.run(result)
    pair.run(result)


def test_counting(v1, both):
    variable = v1.Variable(0)
    count = v1.count_up_to(variable, 2)
    pair = both()
    pair.run(variable.initializer)
    assert pair.run(count) + pair.run(count) == [0, 1]
    pair.refuses("OutOfRangeError", count)


@pytest.mark.parametrize("kind", ["Update", "Add", "Sub", "Mul", "Div", "Min", "Max"])
def test_scatters(v1, both, kind):
    variable, indices, updates = v1.Variable(floats(4, 2)), v1.placeholder(v1.int64), v1.placeholder(v1.float32)
    by_rows = getattr(v1.raw_ops, f"Scatter{kind}")(ref=variable, indices=indices, updates=updates)
    by_points = getattr(v1.raw_ops, f"ScatterNd{kind}", None)
    by_points = by_points and by_points(ref=variable, indices=indices, updates=updates)
    pair = both()
    pair.run(variable.initializer)
    pair.run(by_rows, {indices: [3, 0] + [3] * (kind != "Update"), updates: floats(2 + (kind != "Update"), 2)})
    pair.run(by_rows, {indices: 1, updates: 0.5})
    pair.run(by_rows, {indices: [], updates: np.zeros((0, 2))})
    pair.refuses("InvalidArgumentError", by_rows, {indices: [4], updates: floats(1, 2)})
    if by_points is not None:
        pair.run(by_points, {indices: [[0, 1], [2, 0]], updates: floats(2)})
        pair.refuses("InvalidArgumentError", by_points, {indices: [[9, 1]], updates: floats(1)})


def test_assigning_to_a_slice(v1, both):
    variable = v1.Variable(floats(3, 4))
    write = variable[1:, ::-2].assign(floats(2, 2))
    pair = both()
    pair.run(variable.initializer)
    pair.run(write)


def test_a_variable_that_starts_from_another(v1, both):
    first = v1.Variable([1.0, 2.0])
    second = v1.Variable(first * 2)
    start, write = v1.global_variables_initializer(), v1.assign(first, [5.0, 5.0])
    pair = both()
    for fetch in start, second, write, second.initializer, second:
        pair.run(fetch)


def test_the_oldest_tables(v1, both):
    table = v1.raw_ops.HashTable(key_dtype=v1.string, value_dtype=v1.int64)
    fill = v1.raw_ops.InitializeTable(table_handle=table, keys=["a", "b"], values=np.array([1, 2]))
    found = v1.raw_ops.LookupTableFind(table_handle=table, keys=["b", "c"], default_value=np.int64(-1))
    pair = both()
    pair.run(fill)
    pair.run(found)


def test_a_train_op_that_the_file_holds(v1, both):
    ids = v1.placeholder(v1.int32, [None])
    table, weights, step = v1.Variable(floats(4, 3)), v1.Variable(floats(3, 3)), v1.train.create_global_step()
    states = v1.scan(lambda state, row: v1.tanh(v1.linalg.matvec(weights, state) + row), v1.gather(table, ids))
    loss = v1.reduce_mean(v1.square(states))
    train, start = v1.train.AdamOptimizer(0.01).minimize(loss, step), v1.global_variables_initializer()
    pair = both()
    pair.run(start)
    for _ in range(3):
        pair.run([loss, train], {ids: [0, 2, 2, 1]})
        pair.run([table, weights, step])
