"""Damaged files and graphs that break the rules are refused, quickly, and before native code sees them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rillet as tf
from rillet._src.codecs import protos
from rillet._src.runtime.executable import Executable

v1, errors = tf.compat.v1, tf.errors
FLOAT, DOUBLE, BOOL = "DT_FLOAT", "DT_DOUBLE", "DT_BOOL"


def node(name, op, *inputs, **attrs):
    def value(item):
        if isinstance(item, list):
            return {"list": {"type": item}}
        if isinstance(item, str):
            return {"type": item} if item.startswith("DT_") else {"func": {"name": item}}
        return {"i": item} if isinstance(item, int) else item

    return {"name": name, "op": op, "input": inputs, "attr": {key: value(item) for key, item in attrs.items()}}


def constant(name, array, dtype=None):
    tensor = tf.make_tensor_proto(array)
    return node(name, "Const", value={"tensor": tensor}, dtype=dtype or {"type": tensor.dtype})


def function(name, nodes, result, takes=FLOAT, gives=FLOAT):
    signature = {
        "name": name,
        "input_arg": [{"name": "a", "type": takes}],
        "output_arg": [{"name": "b", "type": gives}],
    }
    return {"signature": signature, "node_def": nodes, "ret": {"b": result}}


def call(name, callee, argument, takes=FLOAT, gives=FLOAT):
    return node(name, "PartitionedCall", argument, f=callee, Tin=[takes], Tout=[gives])


def run(nodes, functions=(), **options):
    message = protos.GraphDef(node=[node("x", "Placeholder", dtype=FLOAT), *nodes], library={"function": functions})
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(message, name="")
        return session.run("y:0", {"x:0": np.ones(999, np.float32)}, **options)


def negation(takes, gives=None):
    return function("f", [node("n", "Neg", "a", T=takes)], "n:y:0", takes, gives or takes)


def chain(depth, calls=1):
    """Each function calls the one before it."""
    functions = [function("f0", [node("n", "Neg", "a", T=FLOAT)], "n:y:0")]
    for level in range(depth):
        nodes = [call(f"c{n}", f"f{level}", f"c{n - 1}:output:0" if n else "a") for n in range(calls)]
        functions.append(function(f"f{level + 1}", nodes, f"c{calls - 1}:output:0"))
    return [call("y", f"f{depth}", "x")], functions


def variable(dtype, shape):
    return node("v", "VarHandleOp", dtype=dtype, shape={"shape": {"dim": [{"size": size} for size in shape]}})


def branch(taken, given):
    return node("y", "If", "x", "x", Tcond=FLOAT, Tin=taken, Tout=given, then_branch="f", else_branch="f")


ALWAYS = function("always", [constant("t", True)], "t:output:0", gives=BOOL)
LOOP = node("y", "While", "x", T=[FLOAT], cond="always", body="f")
ASSIGNED = [variable(FLOAT, [999]), node("set", "AssignVariableOp", "v", "x", dtype=FLOAT)]
MALFORMED = {
    "a constant narrower than stated": (
        [constant("c", np.ones(999, "i1"), FLOAT), node("y", "Mul", "x", "c", T=FLOAT)],
    ),
    "a wider argument": ([call("y", "f", "x", FLOAT, DOUBLE)], [negation(DOUBLE)]),
    "a wider result": ([call("y", "f", "x", FLOAT, DOUBLE)], [negation(FLOAT)]),
    "a result that is not as declared": ([call("y", "f", "x", FLOAT, DOUBLE)], [negation(FLOAT, DOUBLE)]),
    "an argument too many": ([node("y", "f", "x", "x")], [negation(FLOAT)]),
    "a branch with other types": ([branch([FLOAT], [DOUBLE])], [negation(DOUBLE)]),
    "a branch with a result too few": ([branch([FLOAT], [FLOAT, FLOAT])], [negation(FLOAT)]),
    "a loop with other types": ([LOOP], [ALWAYS, negation(DOUBLE)]),
    "recursion": ([call("y", "f", "x")], [function("f", [call("c", "f", "a")], "c:output:0")]),
    "a cycle": ([node("y", "AddV2", "x", "z", T=FLOAT), node("z", "Neg", "y", T=FLOAT)],),
    "a batched call with other types": (
        [node("y", "BatchFunction", "x", f="f", Tin=[FLOAT], Tcaptured=[], Tout=[DOUBLE])], [negation(DOUBLE)],
    ),
    "a variable read as wider": ([*ASSIGNED, node("y", "ReadVariableOp", "v", "^set", dtype=DOUBLE)],),
    "a variable given a narrower value": (
        [variable(DOUBLE, [999]), ASSIGNED[1], node("y", "ReadVariableOp", "v", "^set", dtype=DOUBLE)],
    ),
    "an identity with no input": ([node("y", "Identity", T=FLOAT)],),
    "an identity that changes the dtype": ([node("i", "Identity", "x", T=DOUBLE), node("y", "Neg", "i", T=DOUBLE)],),
    "a constant with no dtype": ([node("y", "Const")],),
    "a wrong rank": ([node("y", "MatMul", "x", "x", T=FLOAT)],),
    "an index out of range": (
        [constant("i", [5, 999]), constant("axis", 0), node("y", "GatherV2", "x", "i", "axis")],
    ),
    "too wide a beam": (
        [
            constant("logits", np.ones([9, 1, 30], "f")), constant("lengths", [9]),
            node("y", "CTCBeamSearchDecoder", "logits", "lengths", beam_width=2**30, top_paths=1),
        ],
    ),
    "too many outputs": ([node("y", "Unpack", "x", T=FLOAT, num=2**40)],),
}  # fmt: skip
HUGE = [node("b", "BroadcastTo", "x", "shape"), constant("axes", [0, 1, 2]), node("y", "Sum", "b", "axes")]
TOO_MUCH = {
    "a broadcast that would take for ever": ([constant("shape", np.array([2**20, 2**20, 999])), *HUGE],),
    "calls that double at each level": chain(40, calls=2),
    "calls nested without end": chain(2000),
}
MALFORMED["a size that overflows"] = ([constant("shape", np.array([2**32, 2**32, 999])), *HUGE],)


@pytest.mark.parametrize("name", MALFORMED)
def test_malformed_graphs(name):
    with pytest.raises(errors.InvalidArgumentError):
        run(*MALFORMED[name])


def refuse_all_that_is_past_a_limit(folder):
    for case in TOO_MUCH.values():
        with pytest.raises(errors.ResourceExhaustedError, match=r"more than|nested too deeply"):
            run(*case)
    for name in "recursion", "too many outputs", "too wide a beam", "a size that overflows":
        with pytest.raises(errors.InvalidArgumentError):
            run(*MALFORMED[name])
    with open(Path(folder, "saved_model.pb"), "wb") as file:
        file.truncate(2**31)
    with pytest.raises(errors.DataLossError, match="2,147,483,648 bytes"):
        tf.saved_model.load(folder)


CAPPED = """
import resource, runpy, sys
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
runpy.run_path(sys.argv[1])["refuse_all_that_is_past_a_limit"](sys.argv[2])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs caps on memory that are enforced")
def test_limits_hold_under_a_cap_on_memory_and_time(tmp_path):
    threads = {"OPENBLAS_NUM_THREADS": "1", "RILLET_THREADS": "2"}  # Each reserves addresses, which the cap counts.
    command = [sys.executable, "-c", CAPPED, __file__, tmp_path]
    result = subprocess.run(command, env=os.environ | threads, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_deep_nesting_within_the_limit():
    assert (run(*chain(64)) == -1).all()


def test_a_variable_is_used_with_the_shape_that_it_has():
    nodes = [variable(FLOAT, [10**6]), ASSIGNED[1], node("r", "ReadVariableOp", "v", "^set", dtype=FLOAT)]
    np.testing.assert_array_equal(run([*nodes, node("y", "Neg", "r")]), -np.ones(999))


def test_an_endless_loop_ends_at_its_deadline():
    with pytest.raises(errors.DeadlineExceededError):
        run([LOOP], [ALWAYS, negation(FLOAT)], options=v1.RunOptions(timeout_in_ms=50))


def test_a_program_refuses_arrays_of_another_dtype():
    traced = tf.function(lambda x: -x).get_concrete_function(tf.TensorSpec([None], tf.float64))
    with pytest.raises(errors.InvalidArgumentError, match="declared as float64, but holds int8"):
        Executable(traced.function)([np.ones(999, np.int8)])


@pytest.mark.parametrize("kind", ["constant", "captured_tensor"])
def test_a_saved_model_whose_root_is_no_object(tmp_path, kind):
    tf.saved_model.save(tf.Module(), tmp_path)
    main = tmp_path / "saved_model.pb"
    message = protos.SavedModel.FromString(main.read_bytes())
    getattr(message.meta_graphs[0].object_graph_def.nodes[0], kind).SetInParent()
    main.write_bytes(message.SerializeToString())
    with pytest.raises(errors.DataLossError, match=r"saved_model\.pb is damaged"):
        tf.saved_model.load(tmp_path)


def with_each_bit_flipped(path):
    whole = path.read_bytes()
    for bit in range(8 * len(whole)):
        path.write_bytes((int.from_bytes(whole) ^ 1 << bit).to_bytes(len(whole)))
        yield
    path.write_bytes(whole)


@pytest.mark.parametrize("save", ["SaveV2", "SaveSlices"])
@pytest.mark.parametrize("weights", [[1.5, -2.0], [b"ab", b""]])
def test_every_flipped_bit_of_a_checkpoint_is_noticed_or_harmless(tmp_path, save, weights):
    prefix = str(tmp_path / "saved")
    getattr(tf.raw_ops, save)(prefix, ["w"], [""], [weights])
    for path in list(tmp_path.iterdir()):
        for _ in with_each_bit_flipped(path):
            try:
                assert tf.train.load_checkpoint(prefix).get_tensor("w").tolist() == weights
                assert ".data" not in path.name  # A table's padding is never read.
            except errors.DataLossError as error:
                assert prefix in error.message


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_every_flipped_bit_of_a_record_is_noticed_or_harmless(tmp_path, compression):
    path = tmp_path / "records"
    with tf.io.TFRecordWriter(path, compression) as writer:
        writer.write(b"weights")
    for _ in with_each_bit_flipped(path):
        try:
            assert list(v1.python_io.tf_record_iterator(path, compression)) == [b"weights"]
            assert compression  # Its header holds a date.
        except errors.DataLossError as error:
            assert str(path) in error.message


def test_a_short_run_of_the_fuzzer():
    script = Path(__file__).parents[2] / "scripts" / "fuzz.py"
    result = subprocess.run([sys.executable, script, "--count", "40"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("40 mutations") == 10
