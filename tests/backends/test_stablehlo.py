"""The `mlir` engine against eager ops and the default engine, and exported modules against their models."""

import json
import re
import runpy
import threading
from pathlib import Path

import harness
import numpy as np
import pytest
from harness import assert_close, floats

import rillet as tf
from rillet._src.backends.stablehlo import walk, xla
from rillet._src.cli.main import main
from rillet._src.compiler.lowering import LOWERINGS

FILES = sorted(Path(__file__).parents[1].glob("ops/records_*.py"))
LOOSE = tf.Variable([1, 2], shape=[None])


def compilations():
    return tf.monitoring.collect()["/rillet/programs"].get_cell("mlir", "compiled").value()


def on_xla(function, *arrays):
    before = compilations()
    with tf.runtime.tracing_engine("mlir"):
        results = tf.function(function)(*map(tf.constant, arrays))
    assert compilations() > before
    return [np.asarray(x) for x in tf.nest.flatten(results)]


def assert_as_eager(function, *arrays):
    wanted = tf.nest.flatten(function(*map(tf.constant, arrays)))
    for got, value in zip(on_xla(function, *arrays), wanted, strict=True):
        assert_close(got, value)


def test_every_core_op_has_a_rule():
    assert set(LOWERINGS) <= set(walk.RULES)


@pytest.mark.parametrize("path", FILES, ids=[path.stem for path in FILES])
def test_records(path):
    """The first numeric call of each op that has a rule, all in one module, since compiling is what takes time."""
    chosen = []
    for record in runpy.run_path(str(path))["RECORDS"]:
        calls = [call for call in record.calls if all(array.dtype.kind in "biufc" for array in call.arrays)]
        if record.name in walk.RULES and not record.run and calls:
            chosen.append((record, calls[0]))

    def run_all(*tensors):
        remaining = iter(tensors)
        return [call.on(record.function(tf), [next(remaining) for _ in call.arrays]) for record, call in chosen]

    got = iter(on_xla(run_all, *(array for _, call in chosen for array in call.arrays)) if chosen else ())
    for record, call in chosen:
        for wanted in call.on(record.function(tf), map(tf.constant, call.arrays)):
            with harness._Noted(record.name):
                assert_close(next(got), wanted, record.tolerance)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint32"])
def test_integers_at_their_limits(dtype):
    def function(x, y):
        divisor = tf.where(y == 0, tf.ones_like(y), y)
        divisions = [tf.math.floordiv, tf.math.floormod, tf.truncatediv]
        return [f(x, divisor) for f in divisions], tf.bitwise.left_shift(x, y), tf.bitwise.right_shift(x, y)

    assert_as_eager(function, harness.extremes(dtype)[:, None], harness.extremes(dtype))


def test_nan_and_infinity():
    def function(x, y):
        pairs = [f(x, y) for f in (tf.maximum, tf.minimum, tf.math.floormod, tf.pow)]
        return pairs, tf.argmax(y), tf.argmin(y), tf.reduce_max(y), tf.sign(y), tf.nn.relu(y), tf.math.top_k(y, 10)

    assert_as_eager(function, harness.extremes()[:, None], harness.extremes())


def test_gradients_of_windows_with_ties_groups_and_strides():
    def function(x, grouped, depthwise):
        with tf.GradientTape() as tape:
            tape.watch([x, grouped, depthwise])
            y = tf.nn.conv2d(tf.nn.max_pool2d(x, 3, 2, "SAME"), grouped, [2, 1], "SAME")
            y = tf.nn.avg_pool2d(tf.nn.depthwise_conv2d(y, depthwise, [1] * 4, "SAME", dilations=[1, 2]), 2, 2, "SAME")
            loss = tf.reduce_sum(tf.sin(y / 8))
        return tape.gradient(loss, [x, grouped, depthwise])

    assert_as_eager(function, floats(2, 9, 10, 4).round(), floats(2, 3, 2, 6), floats(2, 2, 6, 2))


def recurrence(x, steps):
    def step(i, state, history):
        state = tf.cond(i % 2 == 0, lambda: tf.tanh(state + x[i]), lambda: state * x[i])
        return i + 1, state, history.write(i, state)

    start = 0, x[0], tf.TensorArray(x.dtype, tf.shape(x)[0])
    return tf.while_loop(lambda i, *_: i < steps, step, start)[2].stack()


def doubling(x, _):
    return tf.while_loop(lambda y: tf.reduce_sum(abs(y)) < 100, lambda y: [2 * y], [x])[0]


def growing(x, steps):
    shapes = [tf.TensorShape([]), tf.TensorShape([None, 3])]
    return tf.while_loop(lambda i, _: i < steps, lambda i, y: (i + 1, tf.concat([y, x[: i + 1]], 0)), (0, x), shapes)[1]


def switching(x, index):
    return tf.switch_case(index, [lambda: x, lambda: x * x, lambda: tf.exp(x)])


@pytest.mark.parametrize("model", [recurrence, doubling, switching])
def test_control_flow_and_its_gradient_inside_and_around_a_function(model):
    def with_gradient(x, count, model=model):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = model(x, count)
        return y, tf.convert_to_tensor(tape.gradient(y, x))

    x, count = tf.constant(floats(4, 3)), tf.constant(4)
    assert_as_eager(with_gradient, x, count)
    with tf.runtime.tracing_engine("mlir"):
        around = with_gradient(x, count, tf.function(model))
    for got, wanted in zip(around, with_gradient(x, count)):
        assert_close(got, wanted)


def test_a_loop_that_changes_a_shape_is_unrolled():
    assert_as_eager(growing, floats(4, 3), 3)


def test_variables_are_written_back_from_loops_and_branches():
    def run(engine):
        total, table = tf.Variable(1.0), tf.Variable(floats(4, 2))

        @tf.function
        def step(count):
            def body(i):
                table.scatter_add(tf.IndexedSlices(tf.ones([1, 2]) * total, [i]))
                tf.cond(i > 0, lambda: total.assign_add(2.0) + 0, lambda: 0.0)
                return [i + 1]

            return tf.while_loop(lambda i: i < count + 0 * tf.cast(total.assign_add(0.5), tf.int32), body, [0])

        with tf.runtime.tracing_engine(engine):
            for count in 3, 0, 4:
                step(tf.constant(count))
                table[0].assign([5.0, 6.0])
        return total.numpy(), table.numpy()

    for got, wanted in zip(run("mlir"), run("graphdef")):
        assert_close(got, wanted)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda i: tf.gather([1.0, 2.0], i), "5"),
        (lambda i: tf.constant([1.0, 2.0])[i], "5"),
        (lambda i: 7 // (i - 5), "zero"),
        (lambda i: tf.pow(2, 1 - i), "negative"),
        (lambda i: tf.debugging.assert_less(i, 3, message="too many"), "too many"),
        (lambda i: tf.cond(i > 3, lambda: tf.reshape(LOOSE, [3])[0], lambda: i), "3"),
        (lambda i: tf.while_loop(lambda j: j > 1, lambda j: [j + tf.gather([0, 1], j)], [i]), "5"),
    ],
)
def test_a_failed_check_raises_after_the_effects_before_it(function, message):
    before, after = tf.Variable(0), tf.Variable(0)

    @tf.function
    def checked(i):
        before.assign_add(1)
        result = function(i)
        after.assign_add(1)
        return result

    with tf.runtime.tracing_engine("mlir"):
        if message != "zero":
            checked(tf.constant(1))
            before.assign(0), after.assign(0)
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            checked(tf.constant(5))
    assert before.numpy() == 1


def test_a_module_serves_new_values_unless_shapes_depend_on_them():
    scale, fill = tf.function(lambda x, n: x * tf.cast(n, x.dtype)), tf.function(lambda x, n: tf.fill([n], x))
    for function, count in (scale, 1), (fill, 2):
        before = compilations()
        with tf.runtime.tracing_engine("mlir"):
            results = [function(tf.constant(x), tf.constant(n)) for x, n in [(1.0, 2), (2.0, 3), (3.0, 2)]]
        assert [float(tf.reduce_sum(result)) for result in results] == [2, 6, 6]
        assert compilations() == before + count


def test_all_ops_with_no_form_are_named_at_once():
    def function(x):
        tf.strings.as_string(x)  # Nothing uses this.
        return tf.unique(tf.linalg.inv(x)[0]).y + tf.random.uniform([]), tf.cond(
            x[0, 0] > 0, lambda: tf.linalg.det(x), lambda: 0.0
        )

    with pytest.raises(
        tf.errors.UnimplementedError, match=r"MatrixDeterminant, MatrixInverse, RandomUniform.*, Unique"
    ):
        on_xla(function, floats(2, 2))


def test_the_engine_holds_within_its_block_and_thread():
    function, x = tf.function(lambda x: tf.linalg.det(x)), tf.eye(2)
    results = [function(x)]
    with tf.runtime.tracing_engine("mlir"):
        with pytest.raises(tf.errors.UnimplementedError):
            function(x)
        thread = threading.Thread(target=lambda: results.append(function(x)))
        thread.start()
        thread.join()
        with tf.runtime.tracing_engine("graphdef"):
            results.append(function(x))
    assert [*results, function(x)] == [1] * 4
    with pytest.raises(tf.errors.InvalidArgumentError, match="graphdef, mlir"), tf.runtime.tracing_engine("tfrt"):
        pass


def run_exported(path, arrays):
    text, state = path.read_text(), path.with_suffix(".mlir.npz")
    arrays = {**(np.load(state) if state.exists() else {}), **arrays}
    inputs, outputs = (json.loads(re.search(rf"rillet\.{key} = (\[.*?\])", text)[1]) for key in ("inputs", "outputs"))
    return dict(zip(outputs, xla.Compiled(text)(xla.to_device([arrays[key] for key in inputs])), strict=True))


@pytest.mark.parametrize("name", ["basic-pitch", "dtln", "openvino-while-pbtxt", "vespa-batchnorm-pbtxt"])
def test_exported_models_give_the_expected_outputs(name, shared, tmp_path):
    folder, check = shared / "models" / name, runpy.run_path(str(shared / "models" / "check.py"))
    case = json.loads((folder / "case.json").read_text())
    choice = [f"--signature={case['signature']}"] if "signature" in case else [f"--fetch={x}" for x in case["fetches"]]
    choice += [f"--checkpoint={folder}/{case['checkpoint']}"] if "checkpoint" in case else []
    arguments = [str(folder / case["path"]), "--stablehlo", f"--inputs={folder}/inputs.npz", f"-o{tmp_path}/m.mlir"]
    assert main(["export", *arguments, *choice]) == 0
    outputs = run_exported(tmp_path / "m.mlir", check["arrays"](folder / "inputs.npz"))
    assert outputs.get("status", 0) == 0
    expected = check["arrays"](folder / "expected.npz")
    check["compare"]({key: outputs[key] for key in expected}, expected)


def test_an_export_takes_written_variables_and_reports_checks(tensorflow, tmp_path, capsys):
    model = tensorflow.Module()
    model.table, model.calls = tensorflow.Variable([1.0, 2.0, 3.0]), tensorflow.Variable(0, name="calls")
    model.look_up = tensorflow.function(
        lambda ids: {"rows": tensorflow.gather(model.table, ids), "count": model.calls.assign_add(1)},
        [tensorflow.TensorSpec([None], "int32", "ids")],
        autograph=False,
    )
    tensorflow.saved_model.save(model, str(tmp_path / "model"), model.look_up)
    command = ["export", str(tmp_path / "model"), "--stablehlo", f"-o{tmp_path}/out/m.mlir"]
    for shapes, message in ([], "--shape ids="), (["--shape=ids=2,2"], "must have shape"), (["--shape=ids=x"], "like"):
        assert main(command + shapes) == 1
        assert message in capsys.readouterr().err
    assert main([*command, "--shape", "ids=2"]) == 0
    good, bad = (
        run_exported(tmp_path / "out/m.mlir", {"ids": np.int32([2, last]), "calls": np.int32(7)}) for last in (0, 3)
    )
    assert {key: value.tolist() for key, value in good.items()} == {"count": 8, "rows": [3, 1], "calls": 8, "status": 0}
    assert bad["status"] == 1
