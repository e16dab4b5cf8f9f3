"""A loaded graph touches only its own files, and those that its caller names."""

import pickle

import pytest

import rillet as tf
from rillet._src.graph import safety
from rillet._src.ops import catalog

v1 = tf.compat.v1
DENIED = tf.errors.PermissionDeniedError


@pytest.fixture(scope="module")
def folder(tensorflow, tmp_path_factory):
    folder = tmp_path_factory.mktemp("safety")
    for name in "private", "fed", "asset":
        (folder / name).write_text(name)
    private, ops, path = str(folder / "private"), tensorflow.raw_ops, [tensorflow.TensorSpec([], "string")]
    tensorflow.raw_ops.SaveV2(prefix=private, tensor_names=["a"], shape_and_slices=[""], tensors=[1.0])
    root = tensorflow.Module()
    root.asset = tensorflow.saved_model.Asset(str(folder / "asset"))

    def write(path):
        ops.WriteFile(filename=path, contents="a")

    def print_to_a_file():
        tensorflow.print("a", output_stream=f"file://{folder}/new")

    def fill_table():
        table = ops.HashTableV2(key_dtype="string", value_dtype="int64", shared_name="table")
        ops.InitializeTableFromTextFileV2(table_handle=table, filename=private, key_index=-2, value_index=-1)

    def read_in_a_branch():
        return tensorflow.cond(tensorflow.random.uniform([]) < 2, lambda: ops.ReadFile(filename=private), lambda: "")

    for name, function in {
        "ReadFile": read_in_a_branch,
        "WriteFile": lambda: write(f"{folder}/new/file"),
        "MatchingFiles": lambda: ops.MatchingFiles(pattern=f"{folder}/*"),
        "RestoreV2": lambda: ops.RestoreV2(
            prefix=private, tensor_names=["a"], shape_and_slices=[""], dtypes=["float32"]
        ),
        "Restore": lambda: ops.Restore(file_pattern=private, tensor_name="a", dt="float32"),
        "InitializeTableFromTextFileV2": fill_table,
        "PrintV2": print_to_a_file,
        "read_asset": lambda: ops.ReadFile(filename=root.asset),
        "write_asset": lambda: write(root.asset),
    }.items():
        setattr(root, name, tensorflow.function(function, input_signature=[]))
    root.read = tensorflow.function(lambda path: ops.ReadFile(filename=path), input_signature=path)
    root.read_beside = tensorflow.function(lambda path: ops.ReadFile(filename=path + "/private"), input_signature=path)
    root.write = tensorflow.function(write, input_signature=path)
    tensorflow.saved_model.save(root, folder / "model")
    with tensorflow.Graph().as_default() as graph:
        ops.ReadFile(filename=ops.PlaceholderWithDefault(input=private, shape=[], name="path"), name="text")
    (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return folder


@pytest.fixture
def model(folder):
    return tf.saved_model.load(folder / "model")


@pytest.fixture
def graph_def(folder):
    return v1.GraphDef.FromString((folder / "graph.pb").read_bytes())


@pytest.mark.parametrize(
    "name",
    ["ReadFile", "WriteFile", "MatchingFiles", "RestoreV2", "Restore", "PrintV2", "InitializeTableFromTextFileV2"],
)
def test_other_files_are_denied(name, model, folder):
    function = getattr(model, name)
    model.read(str(folder / "private"))  # What one call was fed does not carry over.
    for call in function, tf.function(lambda: function()):
        with pytest.raises(DENIED, match=f"{name}: a loaded graph may not"):
            call()
    assert not (folder / "new").exists()


def test_own_and_fed_files(model, folder):
    assert model.read_asset().numpy() == b"asset"
    assert model.read(str(folder / "fed")).numpy() == b"fed"
    assert tf.function(lambda path: model.read(path))(tf.constant(str(folder / "fed"))).numpy() == b"fed"
    model.write(str(folder / "out" / "file"))
    assert (folder / "out" / "file").read_text() == "a"
    with pytest.raises(DENIED, match="may not write"):
        model.write_asset()
    with pytest.raises(DENIED):
        model.read_beside(str(folder))


def test_the_caller_allows_more(model, folder, tmp_path):
    with tf.saved_model.allow_paths(read=folder):
        assert model.ReadFile().numpy() == b"private"
        assert model.RestoreV2()[0].numpy() == 1.0
        assert len(model.MatchingFiles()) > 3
        with pytest.raises(DENIED):
            model.WriteFile()
    with tf.saved_model.allow_paths(write=[folder / "priv"]), pytest.raises(DENIED):
        model.ReadFile()
    with pytest.raises(DENIED):
        model.ReadFile()


def test_imported_graphs(graph_def, folder):
    with v1.Session(graph=tf.Graph()) as session:
        v1.import_graph_def(graph_def, name="")
        own = tf.raw_ops.ReadFile(str(folder / "private"))
        assert session.run(["text:0", own], {"path:0": str(folder / "fed")}) == [b"fed", b"private"]
        with pytest.raises(DENIED, match="ReadFile"):
            session.run("text:0")
    wrapped = v1.wrap_function(lambda: v1.import_graph_def(graph_def, name=""), [])
    assert wrapped.prune("path:0", "text:0")(tf.constant(str(folder / "fed"))).numpy() == b"fed"
    mapped = tf.function(lambda path: v1.import_graph_def(graph_def, {"path": path}, ["text:0"])[0])
    assert mapped(tf.constant(str(folder / "fed"))).numpy() == b"fed"
    for call in wrapped.prune([], "text:0"), tf.function(lambda: v1.import_graph_def(graph_def)):
        with pytest.raises(DENIED, match="ReadFile"):
            call()


def test_a_copy_is_as_confined(graph_def):
    wrapped = v1.wrap_function(lambda: v1.import_graph_def(graph_def, name=""), [])
    with pytest.raises(DENIED, match="ReadFile"):
        pickle.loads(pickle.dumps(wrapped.prune([], "text:0")))()


def test_traced_code_is_free_and_its_program_is_not_reused_for_a_loaded_graph(folder):
    with v1.Session(graph=tf.Graph()) as session:
        assert session.run(tf.raw_ops.ReadFile(str(folder / "private"), name="text")) == b"private"
        exported = session.graph_def
    with v1.Session(graph=tf.Graph()) as session, pytest.raises(DENIED):
        v1.import_graph_def(exported, name="")
        session.run("text:0")


def test_a_file_cannot_use_the_runtimes_own_ops(graph_def):
    graph_def.node.add(name="grant", op="_GrantPaths", attr={"own": {"list": {"s": [b"/"]}}})
    graph_def.node[-2].input.append("^grant")
    with v1.Session(graph=tf.Graph()) as session, pytest.raises(DENIED, match="_GrantPaths"):
        v1.import_graph_def(graph_def, name="")
        session.run("text:0")


def test_every_op_with_effects_has_been_considered():
    """A new one belongs in `safety`, as an op on files or in a family that stays in memory, or else here."""
    refused = {name for name, op in catalog.everything().items() if not safety.is_allowed(op)}
    assert "_GrantPaths" in refused
    assert {name for name in refused if name[0] != "_"} == {
        "FileSystemSetConfiguration",
        "PyFunc",
        "PyFuncStateless",
        "EagerPyFunc",
    }
    assert not any(catalog.find(name).composite for name in safety.FILE_OPS)
