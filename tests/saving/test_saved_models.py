"""SavedModels of TensorFlow 2, written by TensorFlow."""

import collections
import gc
import shutil

import numpy as np
import pytest
from harness import assert_close, floats

import rillet as tf
from rillet._src.codecs import protos

Pair = collections.namedtuple("Pair", ["first", "second"])


def build(tf, folder):
    (folder / "words.txt").write_text("a\nb\nc\n")
    root = tf.Module()
    root.weight = tf.Variable(floats(3, 2), name="weight")
    root.count = tf.Variable(5, trainable=False, dtype=tf.int64)
    root.items = [tf.Variable(1.0), "not saved", {"inner": tf.Variable("text")}, root.weight]
    root.pair = Pair(tf.Variable(True), tf.Module())
    root.pair.second.back = root
    root.words = tf.saved_model.Asset(str(folder / "words.txt"))
    from_file = tf.lookup.TextFileInitializer(root.words, tf.string, -2, tf.int64, -1)
    root.vocabulary = tf.lookup.StaticHashTable(from_file, -1)
    root.seen = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
    root.seen.insert(["b"], tf.constant([7], tf.int64))
    offset = tf.constant(floats(2))

    @tf.function
    def call(x, training=False, *, scale=2.0):
        return x @ root.weight * scale + (1.0 if training else offset)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="some-words")])
    def look_up(words):
        return {"id": root.vocabulary.lookup(words), "seen": root.seen.lookup(words)}

    root.__call__, root.look_up = call, look_up
    for training in False, True:
        call.get_concrete_function(tf.TensorSpec([None, 3]), training)
    root.double = tf.function(lambda x: x + x)
    for dtype in tf.float32, tf.int32, tf.string:
        root.double.get_concrete_function(tf.TensorSpec(None, dtype))
    root.nested = tf.function(lambda tree: [Pair(tree["a"][0] * 2, None), {"sum": tree["a"][0] + tree["b"].first}])
    root.nested({"a": [tf.constant(1.0)], "b": Pair(tf.constant(2.0), "tag")})
    root.step = tf.function(lambda: root.count.assign_add(1), input_signature=[])
    root.read_words = tf.function(lambda: tf.io.read_file(root.words), input_signature=[])
    root.grow = tf.function(lambda variable: variable.assign_add(1.0))
    root.grow.get_concrete_function(root.items[0])
    composite = [tf.RaggedTensorSpec([None, None], tf.int32), tf.SparseTensorSpec([None])]
    root.composites = tf.function(lambda ragged, sparse: (ragged * 2, sparse * 3.0), input_signature=composite)
    root.concrete = tf.function(lambda x, y: x - y).get_concrete_function(tf.TensorSpec([]), tf.TensorSpec([]))
    shift = tf.function(lambda x, by=tf.constant(1.5): x + by, input_signature=[tf.TensorSpec([2]), tf.TensorSpec([])])
    serve = call.get_concrete_function(tf.TensorSpec([None, 3]))
    tf.saved_model.save(root, folder / "model", {"serving_default": serve, "look_up": look_up, "shift": shift})
    return root


@pytest.fixture(scope="module")
def saved(tensorflow, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    original = build(tensorflow, folder)
    (folder / "words.txt").unlink()
    return original, (folder / "model").rename(folder / "moved [1]")


@pytest.fixture
def model(saved):
    return tf.saved_model.load(saved[1])


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved[1], tmp_path / "model")


def test_objects(model, tensorflow):
    assert (model.weight.name, model.weight.trainable, model.count.trainable) == ("weight:0", True, False)
    assert_close(model.weight.numpy(), floats(3, 2), 0)
    first, gap, mapping, weight = model.items
    assert (first.numpy(), gap, mapping["inner"].numpy()) == (1.0, None, b"text")
    assert weight is model.weight and model.pair.second.back is model and model.pair[0].numpy()
    assert model.tensorflow_version == tensorflow.__version__


def test_traces_are_chosen_by_arguments(model, saved):
    x = floats(4, 3)
    assert_close(model(x), saved[0].__call__(x))
    assert_close(model(x, training=True), saved[0].__call__(x, True))
    assert_close(model(x=x, scale=2.0), saved[0].__call__(x))
    assert [model.double(tf.constant(value)).numpy() for value in (1.5, 2, "a")] == [3.0, 4, b"aa"]
    assert model.concrete(y=tf.constant(1.0), x=tf.constant(3.0)).numpy() == 2.0
    with pytest.raises(ValueError, match=r"`scale` must be 2\.0, but is 3\.0"):
        model(x, scale=3.0)


def test_structures(model):
    pair, named = model.nested({"a": [tf.constant(3.0)], "b": Pair(tf.constant(4.0), "tag")})
    assert (pair.first.numpy(), pair.second, named["sum"].numpy()) == (6.0, None, 7.0)
    rows = tf.RaggedTensor.from_row_splits([1, 2, 3], np.array([0, 2, 2, 3]))
    ragged, sparse = model.composites(rows, tf.SparseTensor([[1]], [2.0], [3]))
    assert (ragged.to_list(), tf.sparse.to_dense(sparse).numpy().tolist()) == ([[2, 4], [], [6]], [0, 6, 0])
    other = tf.Variable(4.0)
    assert (model.grow(other).numpy(), other.numpy()) == (5.0, 5.0)


def test_signatures(model, saved):
    assert sorted(model.signatures) == ["look_up", "serving_default", "shift"]
    serve, x = model.signatures["serving_default"], floats(2, 3)
    assert serve.structured_input_signature == ((), {"x": tf.TensorSpec([None, 3], name="x")})
    assert serve.structured_outputs["output_0"].shape == [None, 2]
    assert_close(serve(x)["output_0"], saved[0].__call__(x))
    for key in "some-words", "some_words":
        found = model.signatures["look_up"](**{key: tf.constant(["b", "z"])})
        assert (found["id"].numpy().tolist(), found["seen"].numpy().tolist()) == ([1, -1], [7, 0])
    assert model.signatures["shift"](x=tf.ones([2]))["output_0"].numpy().tolist() == [2.5, 2.5]
    for bad, message in [
        ({"y": x}, "unknown argument `y`"),
        ({"x": x.T}, r"\(3, 2\)"),
        ({"x": x > 0}, "bool"),
        ({}, "missing"),
    ]:
        with pytest.raises(TypeError, match=message):
            serve(**{key: tf.constant(value) for key, value in bad.items()})
    with pytest.raises(KeyError, match="It has: serving_default, look_up, shift"):
        model.signatures["absent"]


def test_each_load_has_its_own_state(model, saved):
    assert [model.step().numpy(), model.step().numpy(), model.count.numpy()] == [6, 7, 7]
    assert tf.saved_model.load(saved[1]).step().numpy() == 6
    model.weight.assign(np.zeros([3, 2], "float32"))
    assert_close(model(floats(1, 3)), floats(2)[None])


def test_a_function_outlives_its_model(saved, monkeypatch):
    monkeypatch.chdir(saved[1])
    serve, read = (
        tf.saved_model.load(".").signatures["serving_default"],
        tf.saved_model.load("saved_model.pb").read_words,
    )
    monkeypatch.chdir("..")
    gc.collect()
    assert_close(serve(floats(1, 3))["output_0"], saved[0].__call__(floats(1, 3)))
    assert [variable.name for variable in serve.trainable_variables] == ["weight:0"]
    assert read().numpy() == b"a\nb\nc\n"


def test_gradient_and_tracing(model):
    def gradient(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(x))
        return tape.gradient(loss, model.weight)

    x = floats(4, 3)
    for function in gradient, tf.function(gradient):
        assert_close(function(tf.constant(x)), 2 * x.sum(0)[:, None].repeat(2, 1))


def test_optimizer_slots(tensorflow, tmp_path):
    weight, optimizer = tensorflow.Variable([1.0]), tensorflow.compat.v1.train.MomentumOptimizer(0.5, 0.5)
    root = tensorflow.train.Checkpoint(weight=weight, optimizer=optimizer)
    root.train = tensorflow.function(
        lambda: optimizer.apply_gradients([(weight * 2, weight)]) and None, input_signature=[]
    )
    root.train()
    tensorflow.saved_model.save(root, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    for each in root, loaded:
        each.train()
    assert_close(loaded.weight.numpy(), weight.numpy())


def test_objects_that_save_themselves(tensorflow, tmp_path):
    class Both(tensorflow.Module):
        def __init__(self):
            self.first, self.second = tensorflow.Variable(1.0), tensorflow.Variable(2.0)

        def _serialize_to_tensors(self):
            return {"z": tensorflow.constant(3.0), "a": tensorflow.constant(4.0)}

        def _restore_from_tensors(self, tensors):
            self.first.assign(tensors["z"] * 10)
            self.second.assign(tensors["a"])

        def _export_to_saved_model_graph(self, object_map, **_):
            object_map[self] = twin = Both()
            twin._restore_from_tensors = lambda tensors: tensorflow.no_op()
            return []

    both = Both()  # Its variables are restored first, and then it overwrites them.
    tensorflow.saved_model.save(tensorflow.train.Checkpoint(a=both.first, b=both.second, both=both), tmp_path)
    mine, theirs = (each.saved_model.load(str(tmp_path)).both for each in (tf, tensorflow))
    assert (mine.first.numpy(), mine.second.numpy()) == (theirs.first.numpy(), theirs.second.numpy()) == (30, 4)


def edit(folder, change):
    saved_model = protos.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    change(saved_model.meta_graphs[0])
    (folder / "saved_model.pb").write_bytes(saved_model.SerializeToString())
    return saved_model


def test_text_format_and_other_filesystems(copy):
    (copy / "saved_model.pbtxt").write_text(str(edit(copy, lambda meta_graph: None)))
    (copy / "saved_model.pb").unlink()
    for path in filter(lambda path: path.is_file(), copy.rglob("*")):
        tf.io.gfile.makedirs(f"ram://model/{path.parent.relative_to(copy)}")
        with tf.io.gfile.GFile(f"ram://model/{path.relative_to(copy)}", "wb") as file:
            file.write(path.read_bytes())
    assert tf.saved_model.load("ram://model", "serve").look_up(["c"])["id"].numpy().tolist() == [2]


def test_only_a_call_that_needs_missing_ops_fails(copy):
    def rename(meta_graph):
        for node in [node for function in meta_graph.graph_def.library.function for node in function.node_def]:
            if node.op in ("HashTableV2", "LookupTableFindV2"):
                node.op = f"Private{node.op}"

    edit(copy, rename)
    model = tf.saved_model.load(copy)
    assert model.step().numpy() == 6
    with pytest.raises(tf.errors.NotFoundError, match=r"PrivateHashTableV2.*PrivateLookupTableFindV2"):
        model.look_up(["a"])


@pytest.mark.parametrize("name", ["../../words.txt", "/words.txt", "a/../../b", "..\\b"])
def test_assets_stay_in_the_folder(copy, name):
    edit(copy, lambda meta_graph: setattr(meta_graph.asset_file_def[0], "filename", name))
    with pytest.raises(tf.errors.PermissionDeniedError, match="outside of its folder"):
        tf.saved_model.load(copy)


def test_links(copy, tmp_path):
    """A link may not lead out of a model, unless the whole model is links into one place, as in a download cache."""

    def move_out(path):
        path.symlink_to(path.rename(tmp_path / "blobs" / path.name))

    (tmp_path / "blobs").mkdir()
    move_out(copy / "assets" / "words.txt")
    with pytest.raises(tf.errors.PermissionDeniedError, match="InitializeTableFromTextFileV2"):
        tf.saved_model.load(copy)
    move_out(copy / "saved_model.pb")
    assert tf.saved_model.load(copy).read_words().numpy() == b"a\nb\nc\n"


def test_what_is_no_model(copy):
    with pytest.raises(OSError, match="does not exist"):
        tf.saved_model.load(copy / "absent")
    with pytest.raises(OSError, match=r"are SavedModels: \['model'\]"):
        tf.saved_model.load(copy.parent)
    with pytest.raises(RuntimeError, match=r"\['train'\]. It has: \[\['serve'\]\]"):
        tf.saved_model.load(copy, ["train"])
    shutil.rmtree(copy / "variables")
    with pytest.raises(tf.errors.NotFoundError, match=r"variables\.index"):
        tf.saved_model.load(copy)
    whole = (copy / "saved_model.pb").read_bytes()
    for data, message in (b"", "no graph"), (whole[:999], "not a valid"), (b"version https://git-lfs...", "LFS"):
        (copy / "saved_model.pb").write_bytes(data)
        with pytest.raises(OSError, match=message):
            tf.saved_model.load(copy)
