"""SavedModels that rillet writes, opened by TensorFlow as objects and in sessions, and by rillet."""

import collections
import json
import os
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import rillet as tf
from rillet._src.codecs import protos

Result = collections.namedtuple("Result", "value extra")
ROWS = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)


def plain(library, value):
    leaves = library.nest.flatten(value, expand_composites=True)
    return [None if leaf is None else np.asarray(leaf) for leaf in leaves]


def assert_same(got, wanted, tolerance=1e-5):
    assert len(got) == len(wanted)
    for one, other in zip(got, wanted):
        if other is not None and other.dtype.kind == "f":
            np.testing.assert_allclose(one, other, rtol=0, atol=tolerance * max(np.abs(other).max(initial=0), 1))
        else:
            np.testing.assert_array_equal(one, other)


def read(folder):
    with open(f"{folder}/saved_model.pb", "rb") as file:
        return protos.SavedModel.FromString(file.read()).meta_graphs[0]


def serve(library, folder, inputs, key="serving_default", tags=("serve",)):
    """Calls a signature as TensorFlow Serving does."""
    with library.Graph().as_default(), library.compat.v1.Session() as session:
        signature = library.compat.v1.saved_model.load(session, list(tags), str(folder)).signature_def[key]
        feeds = {signature.inputs[name].name: value for name, value in inputs.items()}
        return session.run({name: info.name for name, info in signature.outputs.items()}, feeds)


class Net(tf.Module):
    def __init__(self):
        self.layers = [{"w": tf.Variable(ROWS.T @ ROWS, name="dense/w")}, Result(tf.Variable([1.0, 2, 3]), None)]
        self.calls, self.nothing, self.scale = tf.Variable(0, trainable=False), [], tf.constant([2.0, 3, 4])

    @tf.function
    def __call__(self, x, training=False, *, extra=None):
        self.calls.assign_add(1)
        y = tf.nn.relu(x @ self.layers[0]["w"] + self.layers[1].value) * self.scale
        return Result(y * (0.5 if training else 1), extra and {"sum": extra["a"] + extra["b"][0]})

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="the-rows"), tf.TensorSpec([], name="by")])
    def shifted(self, x, by):
        return {"y": self(x).value + by}

    @tf.function
    def composite(self, ragged, sparse, variable):
        return ragged.with_values(ragged.values * variable), sparse


def uses(library, model):
    x, one = library.constant(ROWS), library.constant(1.0)
    ragged, sparse = library.ragged.constant([[1.0], [2, 3]]), library.sparse.from_dense(x)
    results = [model(x), model(x[:1], True), model(x, extra={"a": one, "b": [one]}), model.shifted(x, one)]
    return plain(library, [*results, model.composite(ragged, sparse, library.Variable(2.0))])


def test_aliases_are_loaded_on_request(tmp_path):
    model = Net()
    model.bare = model.__call__.get_concrete_function(tf.TensorSpec([2, 3]))
    model(ROWS, True)
    aliases = {"whole": model.shifted, "part": model.bare}
    tf.saved_model.save(model, tmp_path, options=tf.saved_model.SaveOptions(function_aliases=aliases))
    assert not hasattr(tf.saved_model.load(tmp_path), "function_aliases")
    options = tf.saved_model.LoadOptions(experimental_load_function_aliases=True)
    loaded = tf.saved_model.load(tmp_path, options=options)
    assert loaded.function_aliases["whole"] is loaded.shifted
    [part] = loaded.function_aliases["part"]
    np.testing.assert_allclose(part(ROWS).value, model(ROWS).value)
    tf.saved_model.save(loaded, tmp_path)
    with pytest.raises(ValueError, match="its own `function_aliases`"):
        tf.saved_model.load(tmp_path, options=options)


def test_traces_are_children_except_in_checkpoints():
    double = tf.function(lambda x: 2 * x)
    traces = [double.get_concrete_function(tf.TensorSpec([], dtype)) for dtype in (tf.float32, tf.int32)]
    assert tf.train.TrackableView.children(double, "savedmodel") == {"trace_0": traces[0], "trace_1": traces[1]}
    assert tf.train.TrackableView.children(double) == {}


def test_functions_signatures_and_saving_again(tensorflow, tmp_path):
    model, first, second, third = Net(), *(str(tmp_path / name) for name in "abc")
    wanted = uses(tf, model)
    model.bare = model.__call__.get_concrete_function(tf.TensorSpec([2, 3]))
    options = tf.saved_model.SaveOptions(function_aliases={"main": model.shifted})
    tf.saved_model.save(model, first, {"serving_default": model.shifted}, options)
    theirs = tensorflow.saved_model.load(first)
    assert (theirs.calls.numpy(), theirs.calls.trainable, theirs.nothing) == (4, False, [])
    assert theirs.layers[0]["w"].name == "dense/w:0"
    assert list(read(first).meta_info_def.function_aliases.values()) == ["main"]
    tensorflow.saved_model.save(theirs, second, theirs.signatures)
    tf.saved_model.save(tf.saved_model.load(second), third)
    tf.saved_model.save(tf.saved_model.load(third), third)
    shifted = plain(tf, model.shifted(ROWS, 1.0))
    for library in tensorflow, tf:
        for folder in first, third:
            loaded = library.saved_model.load(folder)
            assert_same(uses(library, loaded), wanted)
            assert_same(plain(library, loaded.bare(library.constant(ROWS)))[:1], wanted[:1])
            named = {"the-rows": library.constant(ROWS), "by": library.constant(1.0)}
            assert_same(plain(library, loaded.signatures["serving_default"](**named)), shifted)
            assert_same(plain(library, serve(library, folder, {"the-rows": ROWS, "by": 1})), shifted)
    restored = Net()
    tf.train.Checkpoint(restored).restore(first).assert_existing_objects_matched()
    assert restored.calls.numpy() == 4


@tf.custom_gradient
def steep(x):
    y = tf.tanh(x)
    return y, lambda grad: 5 * grad * y


def looped(x, w):
    def step(i, state, outputs):
        state = tf.cond(i > 0, lambda: tf.tanh(state * w + x[i]), lambda: state)
        return i + 1, state, outputs.write(i, state)

    count = tf.shape(x)[0]
    return tf.while_loop(lambda i, *_: i < count, step, (0, x[0] * w, tf.TensorArray(tf.float32, count)))[2].stack()


def nested_loops(x, w):
    def inner(y):
        return tf.while_loop(lambda j, y: j < 2, lambda j, y: (j + 1, tf.sin(y * w)), (0, y))[1]

    return tf.while_loop(lambda y, i: i < 2, lambda y, i: (inner(y) + x, i + 1), (x, 0))[0]


def with_own_gradient(x, w):
    @tf.custom_gradient
    def scaled(x):
        return x * w, lambda grad, variables: (grad * w * 2, [tf.reduce_sum(grad * x, 0) * 3])

    return steep(scaled(x))


def differentiating(program):
    def gradient(x, w):
        with tf.GradientTape() as tape:
            y = tf.square(program(x, w))
        return tape.gradient(y, w)

    return gradient


PROGRAMS = {
    "looped": looped,
    "nested_loops": nested_loops,
    "looked_up": lambda x, w: tf.map_fn(lambda row: tf.function(lambda: tf.gather(w, [2, 2, 0]) * row)(), x),
    "mapped": lambda x, w: tf.map_fn(lambda row: row * w, x),
    "switched": lambda x, w: tf.switch_case(tf.shape(x)[0] - 1, [lambda: x, lambda: x * w]),
    "nested_call": lambda x, w: tf.function(lambda: tf.gather(w, [0, 0, 2]) * x)(),
    "custom": with_own_gradient,
    "gradient": differentiating(lambda x, w: tf.nn.softmax(x * w)),
    "gradient_of_loop": differentiating(looped),
}


def value_and_gradients(library, model, name):
    x = library.constant(ROWS)
    with library.GradientTape() as tape:
        tape.watch(x)
        y = getattr(model, name)(x)
    gradients = [] if name == "gradient_of_loop" else tape.gradient(y, [x, model.w])
    return plain(library, [y, *map(library.convert_to_tensor, gradients)])


@pytest.fixture(scope="module")
def programs(tensorflow, tmp_path_factory):
    model, folder = tf.Module(), str(tmp_path_factory.mktemp("programs"))
    model.w = tf.Variable([0.5, -1.0, 2.0])
    for name, program in PROGRAMS.items():
        setattr(model, name, tf.function(lambda x, f=program: f(x, model.w), [tf.TensorSpec([None, 3])]))
    tf.saved_model.save(model, folder, {name: getattr(model, name) for name in PROGRAMS})
    tf.saved_model.save(tf.saved_model.load(folder), f"{folder}/again")
    loaded = [(each, each.saved_model.load(folder + tail)) for each in (tensorflow, tf) for tail in ("", "/again")]
    return model, folder, loaded


@pytest.mark.parametrize("name", PROGRAMS)
def test_training_goes_on_after_loading(programs, name):
    model, _, loaded = programs
    wanted = value_and_gradients(tf, model, name)
    for library, each in loaded:
        assert_same(value_and_gradients(library, each, name), wanted)


def test_loops_are_served_and_no_private_op_is_left(tensorflow, programs):
    model, folder, _ = programs
    assert_same(plain(tf, serve(tensorflow, folder, {"x": ROWS}, "looped")), plain(tf, model.looped(ROWS)))
    library = read(folder).graph_def.library
    assert all(hasattr(tensorflow.raw_ops, node.op) for each in library.function for node in each.node_def)


class Words(tf.Module):
    def __init__(self, folder):
        for name, text in ("a", "red\ngreen\n"), ("b", "hello"):
            (folder / name).mkdir(parents=True)
            (folder / name / "words.txt").write_text(text)
        lookup, mutable = tf.lookup, tf.lookup.experimental.MutableHashTable
        from_file = lookup.TextFileInitializer(folder / "a/words.txt", tf.string, -2, tf.int64, -1)
        self.ids, self.note = lookup.StaticVocabularyTable(from_file, 3), tf.saved_model.Asset(folder / "b/words.txt")
        self.weights = lookup.StaticHashTable(lookup.KeyValueTensorInitializer(["red"], [0.5]), -1.0)
        self.changing = [mutable(tf.string, tf.int32, 0), mutable(tf.string, tf.int32, 0)]
        self.changing.append(lookup.experimental.DenseHashTable(tf.string, tf.int32, 0, "", "-", 8))
        for value, table in enumerate(self.changing, 1):
            table.insert(["green"], [value])

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def look(self, words):
        found = [tf.function(table.lookup)(words) for table in (self.ids, self.weights, *self.changing)]
        return [*found, tf.io.read_file(self.note)]


def test_tables_and_assets_move_with_the_model(tensorflow, tmp_path):
    model, words = Words(tmp_path / "sources"), [b"green", b"red", b"blue"]
    wanted = plain(tf, model.look(words))
    tf.saved_model.save(model, tmp_path / "first")
    shutil.rmtree(tmp_path / "sources")
    tensorflow.saved_model.save(
        theirs := tensorflow.saved_model.load(str(tmp_path / "first")), str(tmp_path / "second"), theirs.signatures
    )
    tf.saved_model.save(tf.saved_model.load(tmp_path / "first"), tmp_path / "third")
    tf.saved_model.save(tf.saved_model.load(tmp_path / "second"), tmp_path / "fourth")
    for name in "first", "third", "fourth":
        moved = str((tmp_path / name).rename(tmp_path / "moved"))
        assert len(os.listdir(f"{moved}/assets")) == 2
        for library in tensorflow, tf:
            assert_same(plain(library, library.saved_model.load(moved).look(library.constant(words))), wanted)
            assert_same(plain(library, serve(library, moved, {"words": words})), wanted)
        shutil.rmtree(moved)


def test_two_loads_of_a_model_keep_their_own_tables(tensorflow, tmp_path):
    model, table = tf.Module(), tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
    model.table, key = table, tf.constant(1, tf.int64)
    model.put = tf.function(lambda value: table.insert(key, value), [tf.TensorSpec([], tf.int64)])
    model.get = tf.function(lambda: table.lookup(key), [])
    tf.saved_model.save(model, tmp_path)
    model = tf.train.Checkpoint(parts=[tf.saved_model.load(tmp_path) for _ in range(2)])
    for value, part in enumerate(model.parts, 5):
        part.put(value)
    tf.saved_model.save(model, tmp_path, tf.function(lambda: [part.get() for part in model.parts], []))
    for library in tensorflow, tf:
        assert plain(library, library.saved_model.load(str(tmp_path)).signatures["serving_default"]()) == [5, 6]
        assert plain(library, serve(library, tmp_path, {})) == [5, 6]


def test_refusals_leave_nothing(tmp_path):
    def save(function, **options):
        module = tf.Module()
        module.f = tf.function(function, [tf.TensorSpec(None)])
        tf.saved_model.save(module, tmp_path / "model", **options)

    loose = tf.Variable(1.0, name="loose")
    with pytest.raises(AssertionError, match="untracked resource, the variable 'loose:0'"):
        save(lambda x: x * loose)
    with pytest.raises(ValueError, match="input_signature"):
        save(lambda x: x, signatures=tf.function(lambda x: x))
    with pytest.raises(ValueError, match="flat"):
        save(lambda x: x, signatures=tf.function(lambda: [[tf.ones(())]], []))
    with pytest.raises(tf.errors.UnimplementedError, match=r"gradient of .* unknown rank"):
        save(lambda x: tf.gradients(x * x[0], x)[0])
    with pytest.raises(tf.errors.UnimplementedError, match="PyFunc"):
        save(lambda x: tf.numpy_function(np.sin, [x], tf.float32))
    with pytest.raises(ValueError, match="trackable"):
        tf.saved_model.save(3, tmp_path / "model")
    with pytest.raises(tf.errors.NotFoundError, match="asset"):
        tf.saved_model.save(tf.train.Checkpoint(file=tf.saved_model.Asset(tmp_path / "absent")), tmp_path / "model")
    assert not os.listdir(tmp_path)


def arrays(path):
    return {key: value.astype(object) if value.dtype.kind == "S" else value for key, value in np.load(path).items()}


@pytest.mark.parametrize(
    "name", ["basic-pitch", "icu-thai-lstm", "tfnet-mlp", "serving-half-plus-two", "mlnet-strings", "taxi-estimator"]
)
def test_real_models_changed_and_saved(tensorflow, shared, tmp_path, name):
    folder = shared / "models" / name
    case, inputs = json.loads((folder / "case.json").read_text()), arrays(folder / "inputs.npz")
    model = tf.saved_model.load(folder / case["path"], case["tags"])

    def predict(library, model):
        return plain(
            library, model.signatures[case["signature"]](**{k: library.constant(v) for k, v in inputs.items()})
        )

    for variable in model.signatures[case["signature"]].variables:
        variable.assign(variable * 1.05) if variable.dtype.is_floating else None
    wanted = predict(tf, model)
    tf.saved_model.save(model, tmp_path)
    assert_same(predict(tensorflow, tensorflow.saved_model.load(str(tmp_path))), wanted, 2e-4)
    assert_same(plain(tf, serve(tensorflow, tmp_path, inputs, case["signature"])), wanted, 2e-4)


def build_graph(library, vocabulary):
    v1 = library.compat.v1
    x, words = v1.placeholder(library.float32, [None, 3], "x"), v1.placeholder(library.string, [None], "words")
    weights = library.Variable([1.0, 2, 3], name="weights")
    table = library.lookup.StaticHashTable(
        library.lookup.TextFileInitializer(vocabulary, library.string, -2, library.int64, -1), -1
    )
    return {"x": x, "words": words}, {"y": library.identity(x * weights, "y"), "ids": table.lookup(words)}, weights


def test_sessions_are_saved_for_serving(tensorflow, tmp_path):
    v1, vocabulary = tf.compat.v1, tmp_path / "words.txt"
    vocabulary.write_text("a\nb\n")
    with tf.Graph().as_default(), v1.Session() as session:
        inputs, outputs, weights = build_graph(tf, str(vocabulary))
        session.run(weights.assign([2.0, 2, 2]))
        v1.saved_model.simple_save(session, tmp_path / "simple", inputs, outputs, v1.tables_initializer())
        builder = v1.saved_model.Builder(tmp_path / "built")
        by_key = {"serving_default": v1.saved_model.predict_signature_def(inputs, outputs)}
        extras = {"assets_collection": v1.get_collection("asset_filepaths"), "main_op": v1.tables_initializer()}
        builder.add_meta_graph_and_variables(session, ["train"], **extras)
        builder.add_meta_graph(["serve"], by_key, **extras)
        builder.save(as_text=True)
        with pytest.raises(AssertionError, match="not empty"):
            v1.saved_model.Builder(tmp_path / "built")
        with pytest.raises(ValueError, match="string examples"):
            v1.saved_model.regression_signature_def(inputs["x"], outputs["y"])
        assert v1.saved_model.is_valid_signature(
            v1.saved_model.classification_signature_def(inputs["words"], None, outputs["y"])
        )
    vocabulary.unlink()
    tf.saved_model.save(tf.saved_model.load(tmp_path / "simple"), tmp_path / "again")
    for library in tensorflow, tf:
        for folder in "simple", "built", "again":
            found = serve(library, tmp_path / folder, {"x": ROWS, "words": ["b", "c"]})
            assert_same(plain(tf, found), [np.array([1, -1]), ROWS * 2])
    assert tensorflow.saved_model.load(str(tmp_path / "simple")).variables[0].numpy().tolist() == [2, 2, 2]


@pytest.mark.parametrize("sharded", [False, True])
def test_savers_and_meta_graphs_pass_both_ways(tensorflow, tmp_path, sharded):
    def start(library, folder):
        v1 = library.compat.v1
        with library.Graph().as_default(), v1.Session() as session:
            weights = library.Variable([1.0, 2], name="weights")
            table = library.lookup.experimental.MutableHashTable(library.string, library.int32, 0, name="counts")
            v1.add_to_collection("fetch", [weights + 0, table.lookup(library.constant("a"))][0])
            v1.add_to_collection("note", 7)
            saver = v1.train.Saver(max_to_keep=2, sharded=sharded)
            session.run([weights.initializer, table.insert(["a"], [4])])
            return [saver.save(session, str(folder / "model"), global_step=step) for step in range(3)][-1]

    def resume(library, path):
        v1 = library.compat.v1
        with library.Graph().as_default(), v1.Session() as session:
            saver = v1.train.import_meta_graph(f"{path}.meta")
            saver.restore(session, v1.train.latest_checkpoint(os.path.dirname(path)))
            session.run(v1.trainable_variables()[0].assign_add([1.0, 1]))
            assert v1.get_collection("note") == [7]
            return session.run(v1.get_collection("fetch")[0]).tolist(), saver.save(session, f"{path}/next")

    listings = []
    for first, second in (tf, tensorflow), (tensorflow, tf):
        folder = tmp_path / first.__name__
        folder.mkdir()
        path = start(first, folder)
        listings.append((sorted(os.listdir(folder)), tf.train.list_variables(path)))
        os.mkdir(path)
        values, path = resume(second, path)
        assert (values, len(os.listdir(os.path.dirname(path)))) == ([2, 3], 4)
        os.mkdir(path)
        assert resume(first, path)[0] == [3, 4]
    assert listings[0] == listings[1]


def test_an_eager_saver_and_write_graph(tensorflow, tmp_path):
    saver = tf.compat.v1.train.Saver({"a": tf.Variable([1, 2]), "b": tf.Variable([3, 4])}, pad_step_number=True)
    path = saver.save(None, tmp_path / "model", tf.Variable(3))
    assert path.endswith("model-00000003")
    fits, column = tf.Variable([0, 0]), tf.Variable([[0], [0]])
    with pytest.raises(ValueError, match="shape"):
        tf.compat.v1.train.Saver({"a": fits, "b": column}).restore(None, path)
    assert not fits.numpy().any()
    tf.compat.v1.train.Saver({"b": column}, reshape=True).restore(None, path)
    assert column.numpy().tolist() == [[3], [4]]
    with tf.Graph().as_default() as graph:
        tf.identity(steep(tf.constant(0.5)), "y")
    with open(tf.io.write_graph(graph, tmp_path / "new", "graph.pb", as_text=False), "rb") as file:
        graph_def = tensorflow.compat.v1.GraphDef.FromString(file.read())
    with tensorflow.Graph().as_default(), tensorflow.compat.v1.Session() as session:
        assert session.run(tensorflow.import_graph_def(graph_def, return_elements=["y:0"]))[0] == pytest.approx(
            np.tanh(0.5)
        )


def test_the_example_fine_tunes_and_resumes(tensorflow, tmp_path, monkeypatch):
    examples = Path(__file__).parents[2] / "examples"
    monkeypatch.syspath_prepend(examples)
    example, answers = runpy.run_path(str(examples / "fine_tune.py")), []
    for _ in range(2):  # The second run goes on from step 500, with Adam's state.
        example["main"](str(tmp_path))
        answers.append(serve(tensorflow, tmp_path / "tuned", {"points": example["POINTS"]})["probabilities"])
    assert np.mean(np.argmax(answers[0], 1) == example["ARMS"]) > 0.97
    np.testing.assert_array_equal(*answers)


def test_slots_become_ordinary_variables(tensorflow, tmp_path):
    def trained(steps):
        root = tf.train.Checkpoint(w=tf.Variable(1.0), optimizer=tf.compat.v1.train.MomentumOptimizer(0.1, 0.5))
        for _ in range(steps):
            root.optimizer.apply_gradients([(tf.constant(2.0), root.w)])
        return root

    tf.saved_model.save(trained(2), tmp_path)
    assert tensorflow.saved_model.load(str(tmp_path)).optimizer._slot_momentum_0.numpy() == 3
    resumed = trained(1)
    resumed.restore(tmp_path)
    assert resumed.optimizer.get_slot(resumed.w, "momentum").numpy() == 3


def test_a_default_signature_that_cannot_be_traced_is_passed_over(tmp_path):
    class Model(tf.Module):
        @property
        def _default_save_signature(self):
            return tf.function(lambda x: x, input_signature=[tf.TensorSpec([])] * 2)

        @tf.function(input_signature=[tf.TensorSpec([])] * 2)
        def add(self, x, y):
            return x + y

    tf.saved_model.save(Model(), tmp_path / "model")
    signature = tf.saved_model.load(tmp_path / "model").signatures["serving_default"]
    assert signature(x=tf.constant(1.0), y=tf.constant(2.0))["output_0"] == 3
