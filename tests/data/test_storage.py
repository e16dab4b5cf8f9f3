"""`Dataset.save` and `load`, which share their files with TensorFlow."""

import numpy as np
import pytest

import rillet

D = rillet.data.Dataset


def plain(dataset):
    return [[np.array(x).tolist() for x in rillet.nest.flatten(element, expand_composites=True)] for element in dataset]


@pytest.mark.parametrize("options", [{}, {"compression": "GZIP", "shard_func": lambda x, _: x % 2}])
def test_each_library_loads_what_the_other_saved(options, tensorflow, tmp_path):
    for saver, loader in (rillet, tensorflow), (tensorflow, rillet), (rillet, rillet):
        dataset = saver.data.Dataset.range(5).map(lambda x, tf=saver: (x, {"a": tf.as_string(x), "b": tf.ones([x])}))
        dataset.save(str(tmp_path), **options)
        loaded = loader.data.Dataset.load(str(tmp_path), compression=options.get("compression"))
        assert plain(loaded.as_numpy_iterator()) == plain(dataset.as_numpy_iterator())
        assert len(loaded) == 5
        assert repr(loader.nest.flatten(loaded.element_spec)) == repr(saver.nest.flatten(dataset.element_spec))


def test_ragged_elements_a_reader_and_no_elements(tmp_path):
    dataset = D.range(6).map(rillet.range).ragged_batch(2).enumerate()
    dataset.save(tmp_path, shard_func=lambda number, _: 2 - number)
    assert plain(D.load(tmp_path, reader_func=lambda shards: shards.flat_map(lambda x: x))) == plain(dataset)[::-1]
    dataset.take(0).save(tmp_path)
    assert plain(D.load(tmp_path)) == []


def test_a_failed_save_leaves_the_last_one(tmp_path):
    D.range(3).save(tmp_path)
    with pytest.raises(rillet.errors.InvalidArgumentError):
        D.range(3).map(lambda x: 6 // (2 - x)).save(tmp_path)
    assert plain(D.load(tmp_path)) == [[0], [1], [2]]


def test_refusals(tmp_path):
    with pytest.raises(rillet.errors.NotFoundError):
        D.load(tmp_path)
    with pytest.raises(rillet.errors.UnimplementedError, match="SNAPPY"):
        D.range(3).save(tmp_path, "SNAPPY")
    with pytest.raises(NotImplementedError, match="checkpoint_args"):
        D.range(3).save(tmp_path, checkpoint_args={"directory": tmp_path})
    D.range(3).save(tmp_path)
    with pytest.raises(ValueError, match="do not fit"):
        D.load(tmp_path, rillet.TensorSpec([]))
    (tmp_path / "snapshot.metadata").write_bytes(b"\xff")
    with pytest.raises(rillet.errors.DataLossError):
        D.load(tmp_path)
