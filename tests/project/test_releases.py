"""What each release has stored still opens."""

import pickle

import numpy as np
import pytest
import stored

import rillet as tf

pytestmark = pytest.mark.parametrize("folder", sorted(stored.ROOT.iterdir()), ids=lambda folder: folder.name)


def listed(elements):
    return [x.numpy().tolist() for x in elements]


def check(model):
    expected = stored.trained()
    np.testing.assert_allclose(model(stored.X), expected(stored.X), rtol=1e-5)
    for slope in model.slope(stored.X), stored.slope(model, stored.X):
        np.testing.assert_allclose(slope, expected.slope(stored.X), rtol=1e-5)
    assert model.find("a") == 7


def test_iterators(folder):
    iterators = {name: iter(make()) for name, make in stored.PIPELINES.items()}
    tf.train.Checkpoint(**iterators).read(folder / "iterators").assert_consumed()
    for name, make in stored.PIPELINES.items():
        assert listed(iterators[name]) == listed(make())[3:], name


def test_a_file_cache(folder):
    assert listed(tf.data.Dataset.range(0).batch(2).cache(str(folder / "cache"))) == [[0, 1], [2, 3], [4]]


def test_a_checkpoint(folder):
    model = stored.Model()
    tf.train.Checkpoint(model=model).read(folder / "checkpoint").assert_consumed()
    check(model)
    assert model.generator.normal([]) == stored.trained().generator.normal([])


def test_a_saved_model(folder, tmp_path):
    model = tf.saved_model.load(folder / "model")
    check(model)
    tf.saved_model.save(model, tmp_path)
    check(tf.saved_model.load(tmp_path))


def test_a_meta_graph(folder):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.compat.v1.train.import_meta_graph(str(folder / "graph.meta")).restore(session, str(folder / "graph"))
        assert session.run("results:0", {"x:0": 5}).tolist() == [40, 60]


def test_pickles(folder):
    found = pickle.loads((folder / "objects.pickle").read_bytes())
    assert repr(found["values"]) == repr(stored.values())
    assert found["op"] is tf.tanh and listed(found["table"][tf.constant(["b", "z"])]) == [4, -1]
    np.testing.assert_allclose(found["signature"](x=stored.X)["output_0"], found["module"].slope(stored.X), rtol=1e-5)
    for name in "module", "loaded":
        check(found[name])
        check(pickle.loads(pickle.dumps(found[name])))
