import io
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

import rillet as tf
from rillet._src.cli import progress, serving_json
from rillet._src.cli.main import main


@pytest.fixture(scope="module")
def folder(tensorflow, tmp_path_factory):
    folder, spec = tmp_path_factory.mktemp("command"), tensorflow.TensorSpec
    root = tensorflow.Module()
    root.scale = tensorflow.Variable([2.0, 0.1])

    def regress(inputs):
        features = tensorflow.io.parse_example(inputs, {"x": tensorflow.io.FixedLenFeature([1], "float32")})
        return {"outputs": features["x"] + 1}

    functions = {
        "serving_default": (lambda x: {"y": x * root.scale}, [spec([None, 2])]),
        "two": (
            lambda n, text: {"a/n": n + 1, "text_bytes": text, "text": text},
            [spec([None], "int32"), spec([None], "string")],
        ),
        "one_row": (lambda x: {"sum": tensorflow.reduce_sum(x, 1)}, [spec([1, 2])]),
        "regress": (regress, [spec([None], "string")]),
        "read": (lambda: {"text": tensorflow.io.read_file(str(folder / "note.txt"))}, []),
    }
    signatures = {key: tensorflow.function(body, input_signature=specs) for key, (body, specs) in functions.items()}
    tensorflow.saved_model.save(root, folder / "model", signatures)
    root.triple = tensorflow.function(lambda x: x * 3, input_signature=[spec([])])
    tensorflow.saved_model.save(root, folder / "unsigned", {})
    with tensorflow.Graph().as_default() as graph:
        x = tensorflow.compat.v1.placeholder("float32", [None, 2], "x")
        tensorflow.negative(tensorflow.square(x, name="squared"), name="y")
    graph_def = graph.as_graph_def()
    (folder / "frozen.pb").write_bytes(graph_def.SerializeToString())
    (folder / "frozen.pbtxt").write_text(str(graph_def))
    graph_def.node[1].op, graph_def.node[2].op = "First", "Second"
    (folder / "private.pb").write_bytes(graph_def.SerializeToString())
    (folder / "note.txt").write_text("note")
    np.save(folder / "x.npy", [[1.0, 1.0], [2.0, 3.0], [0.0, 0.0]])
    np.save(folder / "row.npy", np.ones(2, "float32"))
    np.save(folder / "pickle.npy", np.array([None]))
    np.savez(folder / "two.npz", n=[1, 2], text=["é", "b"])
    return folder


@pytest.fixture
def rillet(folder, monkeypatch, capsys):
    """Runs a command line. Gives what it printed, which for a failure must be one line on stderr."""
    monkeypatch.chdir(folder)

    def command(line, stdin="", status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        assert main(line.split() + ["--quiet"] * line.startswith("run")) == status
        out, error = capsys.readouterr()
        assert (out == "" and error.count("\n") == 1) if status else error == ""
        return error if status else out

    return command


@pytest.mark.parametrize(
    "line",
    [
        "model x.npy",
        "model/saved_model.pb --batch_size 2 x=x.npy",
        "--dir model --tag_set serve --signature_def serving_default --inputs x=x.npy",
    ],
)
def test_run(rillet, line):
    assert json.loads(rillet(f"run {line}")) == {"outputs": {"y": [[2, 0.1], [4, 0.3], [0, 0]]}}


def test_output_files(rillet, tmp_path):
    line = "run model --signature_def two --inputs n=two.npz[n];text=two.npz "
    line += f"--outdir {tmp_path}/out -o {tmp_path}/all.npz"
    assert rillet(line) == ""
    assert np.load(tmp_path / "out" / "a_n.npy").tolist() == np.load(tmp_path / "all.npz")["a/n"].tolist() == [2, 3]
    assert np.load(tmp_path / "out" / "text.npy").tolist() == ["é".encode(), b"b"]
    assert "--overwrite" in rillet(line, status=1)
    rillet(f"{line} --overwrite")
    rillet(f"run model x.npy -o {tmp_path}/y.npy")
    assert np.load(tmp_path / "y.npy").dtype == np.float32


@pytest.mark.parametrize(
    ("request_", "response"),
    [
        ('\ufeff{\r\n"instances": [[1, 10]]\r\n}\r\n', {"predictions": [[2, 1]]}),
        ('{"instances": [{"x": [1, Infinity]}]}', {"predictions": [[2, np.inf]]}),
        ('{"inputs": {"x": [[1, 10]]}}', {"outputs": [[2, 1]]}),
        ("[[1, 10]]", {"outputs": [[2, 1]]}),
        ('{"signature_name": "one_row", "instances": [[1, 2], [3, 4]]}', {"predictions": [3, 7]}),
        ('{"signature_name": "regress", "context": {"x": 1.5}, "examples": [{}, {"x": 2.0}]}', {"results": [2.5, 3]}),
        (
            '{"signature_name": "two", "instances": [{"n": 1.0, "text": {"b64": "/wA="}}, {"n": 2, "text": "a"}]}',
            {
                "predictions": [
                    {"a/n": 2, "text": {"b64": "/wA="}, "text_bytes": {"b64": "/wA="}},
                    {"a/n": 3, "text": "a", "text_bytes": {"b64": "YQ=="}},
                ]
            },
        ),
    ],
)
def test_json(rillet, request_, response):
    assert json.loads(rillet("run model -", request_)) == response


@given(
    arrays.arrays(
        arrays.integer_dtypes(endianness="=") | arrays.floating_dtypes(endianness="="), arrays.array_shapes(min_dims=0)
    )
)
def test_json_keeps_every_value(array):
    text = json.dumps(serving_json.response({"x": array}, "inputs")["outputs"])
    np.testing.assert_array_equal(
        serving_json.to_array(json.loads(text), tf.as_dtype(array.dtype), "x"), array, strict=True
    )


def test_graphs(rillet):
    for name in "frozen.pb", "frozen.pbtxt":
        assert json.loads(rillet(f"run {name} x.npy")) == {"outputs": {"y": [[-1, -1], [-4, -9], [0, 0]]}}
    assert json.loads(rillet("run frozen.pb --fetch y:0 squared=x.npy"))["outputs"]["y:0"][1] == [-2, -3]


def test_all_signatures(rillet):
    assert json.loads(rillet("run model --all -", '{"x": [[1, 10]]}')) == {
        "outputs": {"one_row/sum": [11], "serving_default/y": [[2, 1]]}
    }


def test_files_are_allowed_by_flag(rillet):
    assert "ReadFile: a loaded graph may not read" in rillet("run model --signature_def read", status=1)
    assert json.loads(rillet("run model --signature_def read --allow_read note.txt")) == {"outputs": {"text": "note"}}


@pytest.mark.parametrize(
    ("line", "stdin", "message"),
    [
        ("show absent", "", "absent does not exist"),
        ("show note.txt", "", "Expected a SavedModel, a GraphDef or a MetaGraph"),
        ("show x.npy", "", "Expected a SavedModel"),
        ("show model --tag_set train", "", "It has: [['serve']]"),
        ("run unsigned x.npy", "", "saved with no signatures"),
        ("run model absent.npy", "", "absent.npy: No such file"),
        ("run model --signature_def nope", "", "no signature 'nope'. It has: one_row, read"),
        ("run model z=x.npy", "", "no input named 'z'. No value is given for 'x'. Expected inputs: x (float32, shape"),
        ("run model row.npy", "", "must have shape (None, 2), but has shape (2,). Add a first axis"),
        ("run model x=two.npz[text]", "", "must be float32, but is string"),
        ("run model x=two.npz", "", "has no array 'x'. It has: n, text"),
        ("run model pickle.npy", "", "Cannot read pickle.npy"),
        ("run model --signature_def two x.npy", "", "give it as NAME=FILE"),
        ("run model --signature_def two two.npz -o a.npy", "", "holds one array"),
        ("run model -", "[[1, 2], [3]]", "not rectangular"),
        ("run model -", '[[1, "2"]]', 'must be float32, but holds "2"'),
        ("run model -", '{"instances": [', "valid JSON"),
        (
            "run model -",
            '{"signature_name": "two", "inputs": {"n": [1.5], "text": [""]}}',
            "must be int32, but holds 1.5",
        ),
        ("run model -", '{"signature_name": "two", "inputs": {"n": [1e10], "text": [""]}}', "out of bounds for int32"),
        ("run frozen.pb x.npy --fetch square", "", "Similar names: 'squared'"),
        ("run private.pb x.npy", "", "First (node 'squared'), Second (node 'y')"),
    ],
)
def test_errors(rillet, line, stdin, message):
    assert message in rillet(line, stdin, status=1)


def test_show(rillet):
    report = json.loads(rillet("show model --json"))
    serving = report["signatures"]["serving_default"]
    assert serving["inputs"] == {"x": {"name": "serving_default_x:0", "dtype": "float32", "shape": [None, 2]}}
    assert report["variables"] == [{"name": "scale", "dtype": "float32", "shape": [2]}]
    assert (report["supported"], report["ops"]["Mul"]) == (True, 1)
    table = rillet("show --dir model --all")
    assert "input   x  float32  [?, 2]" in table and table.endswith("All ops are supported.\n")
    assert "No signatures" in rillet("show unsigned")
    assert json.loads(rillet("show unsigned --json"))["ops"] == {"Const": 1, "Identity": 1, "Mul": 1}
    assert rillet("show private.pb").endswith("Unsupported ops: First, Second\n")


def test_progress_shows_only_on_long_work(monkeypatch, capsys):
    with progress.Progress(quiet=False):
        pass
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "_DELAY", 0.05)
    with progress.Progress(quiet=False) as shown:
        shown.stage = "running"
        time.sleep(0.5)
    assert capsys.readouterr().err.startswith("rillet: running, ")


def test_as_a_module(folder):
    result = subprocess.run([sys.executable, "-m", "rillet", "show", folder / "absent"], capture_output=True, text=True)
    assert (result.returncode, result.stderr.startswith("rillet: error: ")) == (1, True)


def test_bench_accounts_for_the_time_and_writes_a_trace(tmp_path):
    model = Path(__file__).parents[2] / "examples/spiral_model"
    options = ["--batch_size", "7", "--seconds", "0.01", "--trace", tmp_path / "t.json"]
    # In a process of its own: this one may have compiled the model already, for other sizes.
    output = subprocess.check_output([sys.executable, "-m", "rillet", "bench", model, *options], text=True)
    assert "product 7x32 over 32" in output
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert sum("matmul" in node.lower() for event in events for node in event["args"]["nodes"]) >= 3
