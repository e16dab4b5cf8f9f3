"""What users can see of compilation: when it happens, the cache, threads, and variables written in place."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import assert_close, floats
from reference import on_numpy

import rillet as tf
from rillet._src.backends.cpu import entry
from rillet._src.core import monitoring


def compilations():
    return sum(monitoring.programs.get_cell("graphdef", source).value() for source in ("compiled", "disk"))


def network():
    kernel, matrix = tf.Variable(floats(3, 3, 3, 24)), tf.Variable(floats(24, 10))

    def predict(x):
        features = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(x, kernel, 2, "SAME")), 3, 2, "SAME")
        return tf.nn.softmax(tf.reduce_mean(features, [1, 2]) @ matrix * 0.1)

    return predict


@pytest.mark.parametrize("signature", [None, [tf.TensorSpec([None, None, None, 3])]])
def test_new_sizes_rerun_no_pass(signature):
    predict = network()
    function = tf.function(predict, signature)
    function(floats(2, 20, 20, 3))
    before = compilations()
    for shape in (5, 21, 30), (64, 17, 18), (3, 40, 9):
        x = floats(*shape, 3)
        assert_close(function(x), on_numpy(predict, x))
    assert compilations() == before


def test_a_changed_weight_is_packed_again_without_compiling():
    matrix, x = tf.Variable(floats(40, 70)), floats(9, 40)
    function = tf.function(lambda x: x @ (matrix * 2))
    function(x)
    before = compilations()
    matrix.assign(floats(40, 70, seed=1))
    assert_close(function(x), x @ (matrix.numpy() * 2))
    assert compilations() == before


def test_the_bits_depend_on_neither_threads_nor_other_callers():
    function = tf.function(network(), [tf.TensorSpec([None, None, None, 3])])
    inputs = [floats(2 + n, 64, 50 + n, 3) for n in range(8)]
    threads = entry.threads()
    try:
        entry.set_threads(1)
        wanted = [function(x).numpy() for x in inputs]
        entry.set_threads(5)
        function = tf.function(function.python_function, function.input_signature)
        with ThreadPoolExecutor(8) as pool:
            got = list(pool.map(lambda x: function(x).numpy(), inputs * 10))
    finally:
        entry.set_threads(threads)
    assert [array.tobytes() for array in got] == [array.tobytes() for array in wanted * 10]


def test_a_write_in_place_changes_no_earlier_read():
    variable = tf.Variable([1.0, 2.0])
    bump = tf.function(lambda: variable.assign_add([1.0, 1.0]))
    results = [bump(), variable.read_value(), bump(), bump()]
    assert [x.numpy().tolist() for x in results] == [[2, 3], [2, 3], [3, 4], [4, 5]]


def test_variables_swap():
    a, b = tf.Variable([1.0, 2.0]), tf.Variable([3.0, 4.0])

    @tf.function
    def swap():
        old = a.read_value()
        a.assign(b[::-1])
        b.assign(old)

    swap()
    assert (a.numpy().tolist(), b.numpy().tolist()) == ([4, 3], [1, 2])


def test_threads_lose_no_update():
    variable = tf.Variable(tf.zeros(100_000))
    bump = tf.function(lambda: variable.assign(variable + 1.0)[0])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: bump(), range(400)))
    assert set(variable.numpy()) == {400}


def test_a_failure_keeps_exactly_the_effects_before_it():
    before, after = tf.Variable(0), tf.Variable(0)

    @tf.function
    def look_up(index):
        before.assign_add(1)
        tf.debugging.assert_less(index, 9)
        after.assign_add(1)
        return tf.gather([3.0, 3.0], index)

    with pytest.raises(tf.errors.InvalidArgumentError, match="9"):
        look_up(tf.constant(9))
    assert (before.numpy(), after.numpy()) == (1, 0)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"5 is not in \[0, 2\)"):
        look_up(tf.constant(5))


def test_a_variable_may_change_its_shape():
    variable = tf.Variable([0.0], shape=[None])
    grow = tf.function(lambda: tf.size(variable.assign(tf.concat([variable, [1.0]], 0))))
    assert [int(grow()) for _ in range(4)] == [2, 3, 4, 5]


def test_random_numbers_differ_within_a_native_loop_and_between_calls():
    draw = tf.function(lambda: tf.map_fn(lambda _: tf.random.uniform([4], dtype=tf.float64), tf.zeros(50, tf.float64)))
    assert len(np.unique([draw(), draw()])) == 400


def test_arrays_of_any_layout_are_taken_and_never_kept():
    function, x = tf.function(lambda x: (x + 1, x)), floats(6, 4)
    for view in x.T, x[::2], np.broadcast_to(x[0], (3, 4)):
        assert_close(function(view)[0], view + 1)
    same = function(x)[1]
    x[:] = 0
    assert same.numpy().any()


def test_a_result_too_large_for_memory_is_an_error():
    cube = tf.function(lambda n: tf.fill([n, n, n], 1.0) + 1)
    with pytest.raises(tf.errors.ResourceExhaustedError):
        cube(tf.constant(2**15))
    with pytest.raises(tf.errors.InvalidArgumentError, match="too large"):
        cube(tf.constant(2**20))


def run_script(text, **environment):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment}
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(text)], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


CACHED = """
    import sys, numpy as np, rillet as tf
    w = np.arange(6000, dtype="float32").reshape(60, 100) / 6000
    f = tf.function(lambda x: tf.boolean_mask(tf.tanh(x @ w), x[:, 0] > 0) + 1)
    print(f(np.linspace(-1, 1, 240, dtype="float32").reshape(4, 60)).numpy().tobytes().hex())
    print("rillet._src.compiler.specialisation" in sys.modules, "ml_dtypes" in sys.modules or "fsspec" in sys.modules)
"""


def test_a_second_start_compiles_nothing_and_damage_changes_no_result(tmp_path):
    result, *loaded = run_script(CACHED, RILLET_CACHE=str(tmp_path))
    assert loaded == ["True", "False"]
    assert run_script(CACHED, RILLET_CACHE=str(tmp_path)) == [result, "False", "False"]
    for path in (tmp_path / "compiled").iterdir():
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)
    assert run_script(CACHED, RILLET_CACHE=str(tmp_path)) == [result, "True", "False"]
    assert run_script(CACHED, RILLET_CACHE=str(tmp_path)) == [result, "False", "False"]
    (tmp_path / "compiled").chmod(0o777)  # Others could have put code there.
    assert run_script(CACHED, RILLET_CACHE=str(tmp_path)) == [result, "True", "False"]


def test_importing_loads_no_heavy_dependency():
    script = (
        "import sys, rillet; print(*{'llvmlite', 'google.protobuf', 'ml_dtypes', 'fsspec', 'scipy'} & set(sys.modules))"
    )
    assert run_script(script) == []


def test_a_late_failure_among_blocks_of_rows_leaves_variables_unchanged():
    table, calls, total = tf.constant(floats(50, 64)), tf.Variable(0), tf.Variable(tf.zeros([20000, 64]))

    @tf.function
    def accumulate(rows):
        total.assign_add(tf.nn.softmax(tf.gather(table, rows)))
        calls.assign_add(1)

    rows = np.zeros(20000, np.int32)
    accumulate(rows)
    before, rows[-1] = total.numpy(), 50
    with pytest.raises(tf.errors.InvalidArgumentError):
        accumulate(rows)
    assert calls.numpy() == 1
    np.testing.assert_array_equal(total.numpy(), before)


def test_a_host_op_that_fails_does_not_overtake_a_write():
    calls = tf.Variable(0)

    @tf.function
    def parse(text):
        calls.assign_add(1)
        return tf.strings.to_number(text) + 1

    assert parse(tf.constant("2")).numpy() == 3
    with pytest.raises(tf.errors.InvalidArgumentError, match="two"):
        parse(tf.constant("two"))
    assert calls.numpy() == 2


def test_a_long_loop_polls_in_the_calls_that_try_one_thread():
    @tf.function(input_signature=[tf.TensorSpec([1 << 16]), tf.TensorSpec([], tf.int32)])
    def count(x, steps):
        return tf.while_loop(lambda i, _: i < steps, lambda i, y: (i + 1, y + 1), (0, x))[1]

    for _ in range(12):
        assert count(tf.zeros(1 << 16), 1500).numpy()[-1] == 1500
