"""Variables, modules and the object graph."""

import copy
import pickle
import sys
import threading

import numpy as np
import pytest
from harness import assert_close, floats

import rillet as tf

START = floats(4, 3)
ROWS = [3, 0, 3], floats(3, 3, seed=1)
UPDATES = {
    "assign": lambda tf, v: v.assign(START * 2).assign_add(START).assign_sub(tf.ones([4, 3])),
    "sliced": lambda tf, v: v[1:, ::-2].assign(START[:3, :2])[0, 1].assign(9),
    "scatter_update": lambda tf, v: v.scatter_update(tf.IndexedSlices(ROWS[1][:2], ROWS[0][:2])),
    "batch_scatter_update": lambda tf, v: v.batch_scatter_update(tf.IndexedSlices(START[:, :1], [[2], [0], [1], [1]])),
    "reads": lambda tf, v: v.sparse_read([2, 2]) * v.gather_nd([[0, 1]]) + v[None, 0],
}
for kind in "add", "sub", "mul", "div", "min", "max":
    UPDATES[kind] = lambda tf, v, kind=kind: getattr(v, f"scatter_{kind}")(tf.IndexedSlices(ROWS[1], ROWS[0]))
for kind in "update", "add", "sub", "min", "max":
    UPDATES[f"nd_{kind}"] = lambda tf, v, kind=kind: getattr(v, f"scatter_nd_{kind}")([[0, 1], [2, 2]], [0.5, -0.5])


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "traced"])
@pytest.mark.parametrize("name", UPDATES)
def test_updates(name, wrap, tensorflow):
    mine, theirs = tf.Variable(START), tensorflow.Variable(START)
    before = mine.read_value()
    assert_close(wrap(lambda v: UPDATES[name](tf, v))(mine), UPDATES[name](tensorflow, theirs))
    assert_close(mine, theirs)
    assert_close(before, START)


def test_a_variable_shares_no_memory():
    array = np.zeros(2, "float32")
    v = tf.Variable(array)
    v.scatter_add(tf.IndexedSlices([1.0], [0]))
    copies = copy.deepcopy(v), pickle.loads(pickle.dumps(v)), tf.Variable(v), v[:], np.asarray(v)
    array[:], v.numpy()[:] = 5, 6
    v.scatter_add(tf.IndexedSlices([1.0], [0]))
    assert [np.asarray(each).tolist() for each in (v, *copies)] == [[2, 0]] + [[1, 0]] * 5


def test_updates_from_threads_are_all_kept():
    count = tf.Variable([0])
    traced = tf.function(lambda: count.assign_add([1]))

    def work():
        for _ in range(100):
            count.assign_add([2]).scatter_sub(tf.IndexedSlices([1], [0]))
            traced()

    threads, interval = [threading.Thread(target=work) for _ in range(4)], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert count[0] == 800


@pytest.mark.parametrize(
    "misuse",
    [
        lambda tf, v: v.assign([1.0]),
        lambda tf, v: v.assign(tf.constant([1, 2])),
        lambda tf, v: v.assign_add(1.0),
        lambda tf, v: v.scatter_add(tf.IndexedSlices([1.0], [2])),
        lambda tf, v: v.scatter_update(tf.IndexedSlices([1.0, 2.0], [0])),
        lambda tf, v: v.scatter_add([1.0]),
        lambda tf, v: v.__iadd__(1),
        lambda tf, v: hash(v),
        lambda tf, v: tf.Variable(),
        lambda tf, v: tf.Variable([1.0], shape=[2]),
        lambda tf, v: tf.Module("not a name"),
    ],
)
def test_misuse_raises_what_tensorflow_does(misuse, tensorflow):
    names = []
    for library in tf, tensorflow:
        v = library.Variable([1.0, 2.0])
        with pytest.raises(Exception) as raised:
            misuse(library, v)
        names.append((type(raised.value).__name__, v.numpy().tolist()))
    assert names[0] == names[1]


def test_shapes_names_and_subclasses():
    class Tagged(tf.Variable):
        def __init__(self, value):
            super().__init__(lambda: value, shape=[None], name="tagged", trainable=False)
            self.tag = "mine"

    v = Tagged([1])
    assert (v.assign([1, 2, 3]).shape, v.value().shape, v.name, v.trainable) == ([None], [3], "tagged:0", False)
    assert tf.function(lambda v: (v.tag, isinstance(v, Tagged), tf.size(v)))(v) == (b"mine", True, 3)
    assert repr(v) == "<tf.Variable 'tagged:0' shape=(None,) dtype=int32, numpy=array([1, 2, 3], dtype=int32)>"


def test_modules(tensorflow):
    def describe(tf):
        class MLPBlock(tf.Module):
            def __init__(self, *children):
                super().__init__()
                self.children = {"all": list(children), "none": None}
                with self.name_scope:
                    self.w = tf.Variable(1.0, name="w")
                    self.inner = tf.Module(name="inner")
                self.also_w = self.w

            @tf.Module.with_name_scope
            def build(self):
                with self.inner.name_scope:
                    self.inner.b = tf.Variable(0.0, trainable=False, name="b")
                self.a = tf.Variable(0.0, name="a")
                self.inner.parent = self
                return self

        model = MLPBlock(MLPBlock().build(), tf.Variable(2.0, name="loose")).build()
        groups = model.variables, model.trainable_variables, model.non_trainable_variables, model.submodules
        children = model._trackable_children()
        return (
            [[each.name for each in group] for group in groups],
            sorted(children),
            [*children["children"]._trackable_children()],
        )

    assert describe(tf) == describe(tensorflow)
