"""A long-lived server: threads share a model, processes inherit it, and dropping it frees it."""

import gc
import multiprocessing
import os
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from served_model import Model, answers

import rillet as tf
from rillet._src.backends.cpu import calls
from rillet._src.backends.cpu.target import Library
from rillet._src.core import garbage, sharing

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.mark.parametrize("is_loaded", [True, False])
def test_threads_get_the_same_bits_from_the_first_call(served, served_answers, is_loaded):
    gc.collect()  # So that no earlier model lends its programs.
    model, interval = tf.saved_model.load(served) if is_loaded else Model(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(answers, [model] * 32, range(32))) == [served_answers] * 32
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


def test_racing_processes_and_threads_start_from_one_cache(served, tmp_path):
    environment = {**os.environ, "RILLET_CACHE": str(tmp_path)}

    def start():
        return subprocess.Popen([sys.executable, "-c", COLD_START, served], env=environment, stdout=subprocess.PIPE)

    printed = [process.communicate(timeout=120)[0] for process in [start(), start()]]
    printed.append(start().communicate(timeout=120)[0])
    wanted = tf.saved_model.load(served).staged(np.ones((3, 16), "float32")).numpy().tobytes().hex()
    assert [text.decode().strip() for text in printed] == [wanted] * 3


def holds_in_a_child(condition):
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(not condition()))
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode == 0


@needs_fork
def test_a_fork_while_other_threads_compile_and_run(served, served_answers):
    gc.collect()
    model, done = tf.saved_model.load(served), threading.Event()

    def serve():
        while not done.is_set():
            answers(model)

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(serve) for _ in range(2)]
        try:
            assert all(holds_in_a_child(lambda: answers(model) == served_answers) for _ in range(3))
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


@pytest.mark.parametrize("is_loaded", [True, False])
def test_dropping_a_model_frees_its_weights_and_code(served, is_loaded):
    def cycle():
        model = tf.saved_model.load(served) if is_loaded else Model()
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


def test_loading_frees_large_models_that_were_dropped(served, monkeypatch):
    monkeypatch.setattr(garbage, "_WORTH_COLLECTING", 1000)
    model = tf.saved_model.load(served)
    weights = weakref.ref(model.w._cell.array)
    gc.collect()  # Now it is old, as after long service.
    del model
    tf.saved_model.load(served)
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
