"""A long-lived server: threads share a model, processes inherit or receive it, and dropping it frees it."""

import copy
import errno
import gc
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import rillet as tf
from rillet._src.backends.cpu import calls
from rillet._src.backends.cpu.target import Library
from rillet._src.compiler import cache
from rillet._src.compiler.segments import Requirements
from rillet._src.core import garbage, sharing
from rillet._src.runtime import stages

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
ROWS = [tf.TensorSpec([None, 16], name="x")]
INPUTS = [np.random.default_rng(rows).normal(size=(rows, 16)).astype("float32") for rows in (1, 2, 7, 64, 300)]
KINDS = "dense", "staged", "looped"
COPIERS = pytest.mark.parametrize("copier", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])


class Model(tf.Module):
    def __init__(self):
        self.w = tf.Variable(np.random.default_rng(0).normal(size=(16, 16)).astype("float32"))
        self.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.5)
        self.table.insert(["0", "1"], [2.0, 3.0])

    @tf.function(input_signature=ROWS)
    def dense(self, x):
        return tf.tanh(x @ self.w)

    @tf.function(input_signature=ROWS)
    def staged(self, x):
        kept = tf.boolean_mask(self.dense(x), x[:, 0] > -1)
        return kept * self.table.lookup(tf.strings.as_string(tf.argmax(kept, 1)))[:, None]

    @tf.function(input_signature=ROWS)
    def looped(self, x):
        return tf.while_loop(lambda i, _: i < 5, lambda i, x: (i + 1, self.dense(x)), (0, x))[1]


@tf.function
def doubled(x):
    return 2 * x


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path, model = tmp_path_factory.mktemp("model"), Model()
    tf.saved_model.save(model, path, {kind: getattr(model, kind) for kind in KINDS})
    return path


def answers(model, shift=0):
    order = [(kind, number) for kind in KINDS for number in range(len(INPUTS))]
    order = order[shift:] + order[:shift]
    return {(kind, number): getattr(model, kind)(INPUTS[number]).numpy().tobytes() for kind, number in order}


@pytest.fixture(scope="module")
def expected(folder):
    return answers(tf.saved_model.load(folder))


@pytest.mark.parametrize("is_loaded", [True, False])
def test_threads_get_the_same_bits_from_the_first_call(folder, expected, is_loaded):
    gc.collect()  # So that no earlier model lends its programs.
    model, interval = tf.saved_model.load(folder) if is_loaded else Model(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(answers, [model] * 32, range(32))) == [expected] * 32
    finally:
        sys.setswitchinterval(interval)


COLD_START = """
import sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import rillet as tf

def work(number):
    model = tf.saved_model.load(sys.argv[1])
    return model.staged(np.ones((3, 16), "float32")).numpy().tobytes().hex()

sys.setswitchinterval(1e-5)
print(*set(ThreadPoolExecutor(4).map(work, range(4))))
"""


def test_racing_processes_and_threads_start_from_one_cache(folder, tmp_path):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "RILLET_CACHE": str(tmp_path)}

    def start():
        return subprocess.Popen([sys.executable, "-c", COLD_START, folder], env=environment, stdout=subprocess.PIPE)

    printed = [process.communicate(timeout=120)[0] for process in [start(), start()]]
    printed.append(start().communicate(timeout=120)[0])
    wanted = tf.saved_model.load(folder).staged(np.ones((3, 16), "float32")).numpy().tobytes().hex()
    assert [text.decode().strip() for text in printed] == [wanted] * 3


def holds_in_a_child(condition):
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(not condition()))
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode == 0


@needs_fork
def test_a_fork_while_other_threads_compile_and_run(folder, expected):
    gc.collect()
    model, done = tf.saved_model.load(folder), threading.Event()

    def serve():
        while not done.is_set():
            answers(model)

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(serve) for _ in range(2)]
        try:
            assert all(holds_in_a_child(lambda: answers(model) == expected) for _ in range(3))
        finally:
            done.set()
    assert [future.result() for future in futures] == [None, None]


@needs_fork
@pytest.mark.parametrize("ever_ends", [True, False])
def test_a_fork_while_a_variable_is_written(monkeypatch, ever_ends):
    variable, begun, forked = tf.Variable([0, 0]), threading.Event(), threading.Event()
    monkeypatch.setattr(sharing, "_PATIENCE", 30 if ever_ends else 0.1)

    def write():
        with variable._cell.lock:
            variable._cell.writable()[0] = 1
            begun.set()
            time.sleep(0.2) if ever_ends else forked.wait()
            variable._cell.writable()[1] = 1

    with ThreadPoolExecutor(1) as pool:
        pool.submit(write)
        begun.wait()
        try:
            assert holds_in_a_child(lambda: variable.assign_add([1, 1]).numpy().tolist() == [2, 1 + ever_ends])
        finally:
            forked.set()


@COPIERS
@pytest.mark.parametrize("is_loaded", [True, False])
def test_a_copy_of_a_model_has_state_of_its_own(folder, expected, copier, is_loaded, tmp_path):
    model = tf.saved_model.load(folder) if is_loaded else Model()
    unused = copier(model)
    assert answers(model) == expected
    twin, method = copier(model), copier(model.dense)
    model.w.assign(tf.zeros([16, 16]))
    assert answers(twin) == answers(unused) == expected
    assert method(INPUTS[1]).numpy().tobytes() == expected["dense", 1]
    with tf.GradientTape() as tape:
        result = twin.dense(INPUTS[1])
    assert tape.gradient(result, twin.w).numpy().any()
    twin.w.assign(tf.eye(16))
    np.testing.assert_allclose(twin.dense(INPUTS[1]), np.tanh(INPUTS[1]), atol=1e-6)
    tf.saved_model.save(twin, tmp_path)
    assert answers(tf.saved_model.load(tmp_path)) == answers(twin)


@COPIERS
def test_copies_of_signatures_functions_and_tables(folder, expected, copier):
    signature = copier(tf.saved_model.load(folder).signatures["staged"])
    assert signature(x=INPUTS[2])["output_0"].numpy().tobytes() == expected["staged", 2]
    assert copier(doubled)(tf.constant(2)) == copier(doubled)(tf.constant(2)) == 4
    static = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["0"], [2.0]), 0.5)
    mutable = Model().table
    twins = copier([static, mutable])
    mutable.insert(["0"], [9.0])
    assert [table.lookup(tf.constant(["0", "?"])).numpy().tolist() for table in twins] == [[2, 0.5]] * 2
    with pytest.raises(TypeError, match="cannot be copied"):
        copier(doubled.get_concrete_function(tf.ones(1)))


@COPIERS
def test_a_copy_of_a_model_of_tensorflow_1(tmp_path, copier):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x, w = v1.placeholder(tf.float32, []), tf.Variable(3.0)
        session.run(w.initializer)
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": x * w})
    model = tf.saved_model.load(tmp_path / "model")
    model.variables[0].assign(4.0)
    twin = copier(model)
    assert twin.signatures["serving_default"](x=2.0)["y"] == 8
    twin.variables[0].assign(5.0)
    assert [each.signatures["serving_default"](x=2.0)["y"] for each in (model, twin)] == [8, 10]


def test_a_spawned_process_takes_a_signature():
    serve = tf.saved_model.load(Path(__file__).parents[2] / "examples/spiral_model").signatures["serving_default"]
    points = INPUTS[2][:, :2]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        result = pool.apply_async(serve, (points,)).get(120)
    np.testing.assert_array_equal(result["probabilities"], serve(points)["probabilities"])


@pytest.mark.parametrize("is_loaded", [True, False])
def test_dropping_a_model_frees_its_weights_and_code(folder, is_loaded):
    def cycle():
        model = tf.saved_model.load(folder) if is_loaded else Model()
        answers(model)
        return weakref.ref(model.w._cell.array), weakref.ref(model.table.resource_handle.array[()])

    def census():
        gc.collect()
        gc.collect()  # The callbacks of weak references let go of more.
        everything = gc.get_objects()
        return sum(type(x) is Library for x in everything), sum(type(x) is tf.Graph for x in everything)

    cycle()
    before = census()
    references = cycle()
    assert census() == before
    assert [reference() for reference in references] == [None, None]


def test_loading_frees_large_models_that_were_dropped(folder, monkeypatch):
    monkeypatch.setattr(garbage, "_WORTH_COLLECTING", 1000)
    model = tf.saved_model.load(folder)
    weights = weakref.ref(model.w._cell.array)
    gc.collect()  # Now it is old, as after long service.
    del model
    tf.saved_model.load(folder)
    assert weights() is None


def test_only_equal_packed_weights_are_shared():
    first, second = (tf.Variable(np.arange(512 * 512.0).reshape(512, 512)) for _ in range(2))
    second[7, 7].assign(0.5)
    functions = [tf.function(lambda x, w=w: x @ w) for w in (first, first, second)]
    gc.collect()
    x, before = np.eye(512), set(calls._prepared)
    for function, weights in zip(functions, (first, first, second)):
        np.testing.assert_array_equal(function(x), weights)
    [packed] = [calls._prepared[key] for key in set(calls._prepared) - before]
    assert sum(type(holder) is list for holder in gc.get_referrers(packed)) == 2


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """Calls a new function of the same content, and gives its result and how many stages that compiled."""
    monkeypatch.setattr(cache, "_folder", lambda: tmp_path)
    compile_stage, compiled = stages._compile, []
    monkeypatch.setattr(stages, "_compile", lambda *args: compiled.append(1) or compile_stage(*args))

    def call():
        compiled.clear()
        stages._alive.clear()
        return tf.function(lambda x: x * 3 + 1)(tf.constant([1, 2])).numpy().tolist(), len(compiled)

    assert [call(), call()] == [([4, 7], 1), ([4, 7], 0)]
    return call


@pytest.mark.parametrize("damage", ["empty", "cut", "unreadable", "folder"])
def test_a_damaged_entry_is_compiled_again(cached, tmp_path, damage):
    [path] = tmp_path.glob("*-0")
    if damage == "unreadable":
        cache.write(path.name, b"not a stage")
    elif damage == "folder":
        path.unlink()
        path.mkdir()
    else:
        path.write_bytes(path.read_bytes()[: 0 if damage == "empty" else 100])
    assert [cached(), cached()] == [([4, 7], 1), ([4, 7], int(damage == "folder"))]


@pytest.mark.parametrize("number", ["ENOSPC", "EROFS"])
def test_a_cache_that_takes_no_writes(cached, tmp_path, monkeypatch, number):
    def fail(path, data):
        path.touch()
        raise OSError(getattr(errno, number), number)

    for path in tmp_path.iterdir():
        path.unlink()
    monkeypatch.setattr(Path, "write_bytes", fail)
    assert cached() == cached() == ([4, 7], 1)
    assert list(tmp_path.iterdir()) == []


def test_entries_of_another_processor_are_not_used(cached, monkeypatch):
    other = stages.target.host()._replace(cpu="generic")
    monkeypatch.setattr(stages.target, "host", lambda: other)
    assert cached() == ([4, 7], 1)


def test_a_stage_that_never_matches_is_an_error(cached, monkeypatch):
    monkeypatch.setattr(Requirements, "match", lambda *_: None)
    with pytest.raises(tf.errors.InternalError, match="does not suit"):
        cached()
