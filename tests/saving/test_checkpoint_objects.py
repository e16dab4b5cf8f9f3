"""Writing checkpoints of objects and restoring them, beside TensorFlow."""

import collections
import copy
import gc
import itertools
import os
import pickle
import shutil
import time
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rillet as tf
from rillet._src.codecs.sorted_table import encode_table, read_table

Pair = collections.namedtuple("Pair", "left right")


def model(tf, scale):
    root = tf.Module()
    root.w = tf.Variable(np.arange(6, dtype=np.float32).reshape(2, 3) * scale)
    root.layers = [tf.Variable(1.0 * scale), {"a/b.c": tf.Variable([2 * scale])}, (tf.Variable(3.0 * scale), 7)]
    root.pair = Pair(tf.Variable(b"x" * scale), root.w)
    root.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    root.table.insert(["key"], tf.constant([scale], tf.int64))
    root.empty, root.itself = [], root
    return root


def state(tf, root):
    found = root.w, root.layers[0], root.layers[1]["a/b.c"], root.layers[2][0], root.pair.left
    return [np.asarray(x.numpy()).tolist() for x in (*found, root.table.lookup(tf.constant("key")))]


@pytest.mark.parametrize("as_root", [False, True])
def test_each_restores_what_the_other_saves(tensorflow, tmp_path, as_root):
    keys = []
    for writer, reader in (tf, tensorflow), (tensorflow, tf), (tf, tf):
        saved, fresh, name = model(writer, 5), model(reader, 1), "root" if as_root else "model"
        path = writer.train.Checkpoint(**{name: saved}).save(str(tmp_path / writer.__name__ / "ckpt"))
        checkpoint = reader.train.Checkpoint(**{name: fresh})
        checkpoint.restore(reader.train.latest_checkpoint(os.path.dirname(path))).assert_consumed()
        assert state(reader, fresh) == state(writer, saved)
        assert checkpoint.save_counter.numpy() == 1
        keys.append([key for key, _ in tf.train.list_variables(path)])
    assert keys[0] == keys[1]


def test_every_dtype_and_layout(tensorflow, tmp_path):
    names = ["bool", "int8", "uint16", "int64", "float16", "bfloat16", "float64", "complex64"]
    values = {name: tf.cast(tf.transpose(tf.reshape(tf.range(6), [2, 3])), name) for name in names}
    values |= {"text": tf.constant([b"", b"\xff" * 300]), "none": tf.zeros([0, 2]), "big": tf.range(400_000)}
    path = tf.train.Checkpoint(**{key: tf.Variable(value) for key, value in values.items()}).write(tmp_path / "all")
    for key, value in values.items():
        found = tensorflow.train.load_variable(path, f"{key}/.ATTRIBUTES/VARIABLE_VALUE")
        np.testing.assert_array_equal(found, value.numpy(), strict=True)


@given(rows=st.dictionaries(st.binary(max_size=20), st.integers(0, 9000), max_size=30))
def test_tables_round_trip(tmp_path_factory, rows):
    path, rows = tmp_path_factory.getbasetemp() / "table", {key: b"v" * size for key, size in rows.items()}
    path.write_bytes(encode_table(sorted(rows.items())))
    assert read_table(str(path)) == rows


def test_weights_are_not_copied(tmp_path):
    checkpoint = tf.train.Checkpoint(v=tf.Variable(np.ones(4_000_000, np.float32)))
    checkpoint.write(tmp_path / "a")
    tracemalloc.start()
    checkpoint.write(tmp_path / "a")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000
    assert sorted(os.listdir(tmp_path)) == ["a.data-00000-of-00001", "a.index"]


def test_objects_attached_later_get_their_values(tmp_path):
    path = tf.train.Checkpoint(model=model(tf, 5)).save(tmp_path / "ckpt")
    checkpoint = tf.train.Checkpoint()
    status = checkpoint.restore(path)
    tf.train.Checkpoint(other=tf.Variable(0)).write(path)  # The waiting values outlive their files.
    checkpoint.model = root = tf.Module()
    status.assert_nontrivial_match().assert_existing_objects_matched()
    root.layers = alias = []
    root.layers.append(tf.Variable(0.0))
    assert alias[0].numpy() == 5
    alias.append({})
    root.layers[1]["a/b.c"] = tf.Variable([0])
    assert len(copy.deepcopy(root).layers) == len(pickle.loads(pickle.dumps(root)).layers) == 2
    root.layers += [(tf.Variable(0.0),)]
    with pytest.raises(AssertionError, match="model/w/"):
        status.assert_consumed()

    @tf.function
    def build():
        if not hasattr(root, "w"):
            root.w = tf.Variable(tf.zeros([2, 3]))
        return root.w + 0

    assert build()[1, 2] == 25
    other = model(tf, 1)
    root.pair, root.table = Pair(other.pair.left, root.w), other.table
    status.assert_consumed()
    assert state(tf, root) == state(tf, model(tf, 5))
    assert root.layers == alias and root.layers is alias


def test_iterators_and_generators_go_on(tmp_path):
    def fresh():
        return tf.train.Checkpoint(data=iter(tf.data.Dataset.range(9)), random=tf.random.Generator.from_seed(1))

    def draw(checkpoint):
        return int(next(checkpoint.data)), float(checkpoint.random.normal([]))

    first, second = fresh(), fresh()
    draw(first)
    second.restore(first.save(tmp_path / "ckpt")).assert_consumed()
    assert draw(second) == draw(first)


def test_slots(tensorflow, tmp_path):
    theirs, optimizer = tensorflow.Variable(1.0), tensorflow.compat.v1.train.MomentumOptimizer(0.1, 0.9)
    optimizer.apply_gradients([(tensorflow.constant(3.0), theirs)])
    path = tensorflow.train.Checkpoint(v=theirs, optimizer=optimizer).save(str(tmp_path / "theirs"))
    checkpoint = tf.train.Checkpoint(v=tf.Variable(0.0), optimizer=tf.compat.v1.train.MomentumOptimizer(0.1, 1.0))
    status = checkpoint.restore(path)
    checkpoint.optimizer.apply_gradients([(tf.constant(0.0), checkpoint.v)])
    status.assert_consumed()
    slot = checkpoint.optimizer.get_slot(checkpoint.v, "momentum")
    assert slot.numpy() == 3
    slot.assign(8.0)
    tensorflow.train.Checkpoint(v=theirs, optimizer=optimizer).restore(checkpoint.save(tmp_path / "ours"))
    assert optimizer.get_slot(theirs, "momentum").numpy() == 8
    without = checkpoint.write(tmp_path / "less", tf.train.CheckpointOptions(experimental_skip_slot_variables=True))
    assert not any("SLOT" in key for key, _ in tf.train.list_variables(without))


@pytest.mark.parametrize(
    "misfit",
    [
        lambda: tf.Variable([1.0, 2.0, 3.0]),
        lambda: tf.Variable([1, 2]),
        lambda: tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1),
    ],
)
def test_a_mismatch_changes_nothing(tmp_path, misfit):
    path = tf.train.Checkpoint(a=tf.Variable(5.0), b=tf.Variable([1.0, 2.0])).save(tmp_path / "ckpt")
    checkpoint = tf.train.Checkpoint(a=tf.Variable(0.0), b=misfit())
    with pytest.raises(ValueError, match=r"b/\.ATTRIBUTES"):
        checkpoint.restore(path)
    assert checkpoint.a.numpy() == checkpoint.save_counter.numpy() == 0


def test_statuses_and_refusals(tmp_path, caplog):
    path = tf.train.Checkpoint(a=tf.Variable(5.0), b=tf.Variable(1.0)).save(tmp_path / "ckpt")
    with pytest.raises(AssertionError, match="Nothing in"):
        tf.train.Checkpoint(c=tf.Variable(0.0)).restore(path).expect_partial().assert_nontrivial_match()
    with pytest.raises(AssertionError, match="objects: c"):
        tf.train.Checkpoint(c=tf.Variable(0.0)).restore(path).expect_partial().assert_existing_objects_matched()
    with pytest.raises(AssertionError, match="None"):
        tf.train.Checkpoint().restore(None).assert_consumed()
    with pytest.raises(tf.errors.NotFoundError):
        tf.train.Checkpoint().restore(tmp_path / "absent")
    with pytest.raises(ValueError, match="`step` must be trackable"):
        tf.train.Checkpoint(step=3)
    with pytest.raises(ValueError, match="key 1 is not a string"):
        tf.train.Checkpoint(d={1: tf.Variable(0)}).write(tmp_path / "d")
    gc.collect()
    assert str(tmp_path) not in caplog.text
    tf.train.Checkpoint(a=tf.Variable(0.0)).restore(path)
    gc.collect()
    assert "never restored: b/" in caplog.text


def test_own_state_and_writing_in_a_function(tmp_path):
    class Counter(tf.Module):
        count = 4

        def _serialize_to_tensors(self):
            return {"the/count": self.count}

        def _restore_from_tensors(self, tensors):
            self.count = int(tensors["the/count"])

    checkpoint = tf.train.Checkpoint(counter=Counter(), v=tf.Variable(1.0))
    write = tf.function(lambda: checkpoint.write(tmp_path / "traced"))
    write()
    checkpoint.v.assign(2.0)
    path = write()
    checkpoint.counter.count = 0
    checkpoint.v.assign(0.0)
    checkpoint.read(path).assert_consumed()
    assert (checkpoint.counter.count, checkpoint.v.numpy()) == (4, 2)


def test_names_of_tensorflow_1(tensorflow, tmp_path):
    saved = [tensorflow.Variable(3.0, name="first"), tensorflow.Variable(4.0, name="second")]
    path = tensorflow.compat.v1.train.Saver(saved).save(None, str(tmp_path / "old"))
    checkpoint = tf.train.Checkpoint(a=tf.Variable(0.0, name="first"))
    status = checkpoint.restore(path)
    checkpoint.b = [tf.Variable(0.0, name="second")]
    status.assert_consumed()
    assert (checkpoint.a.numpy(), checkpoint.b[0].numpy()) == (3, 4)


def test_in_a_session(tmp_path):
    with tf.Graph().as_default():
        checkpoint = tf.train.Checkpoint(v=tf.Variable(2.0))
        with tf.compat.v1.Session() as session:
            checkpoint.restore(None).initialize_or_restore()
            session.run(checkpoint.v.assign_add(1.0))
            path = checkpoint.save(tmp_path / "ckpt")
        with tf.compat.v1.Session() as session:
            checkpoint.restore(path).assert_consumed().run_restore_ops()
            assert session.run(checkpoint.v) == 3


def test_the_manager_keeps_what_tensorflow_keeps(tensorflow, tmp_path, monkeypatch):
    def history(tf, folder):
        step, log = tf.Variable(0, dtype=tf.int64), []
        for start in 0, 20:
            monkeypatch.setattr(time, "time", lambda: 1e6 + 1000 * int(step.numpy()) + 10)
            manager = tf.train.CheckpointManager(
                tf.train.Checkpoint(step=step), str(folder), 2, 2, "run", step, 3, lambda: log.append("new")
            )
            log.append(os.path.basename(manager.restore_or_initialize() or ""))
            for number in range(start, start + 20):
                step.assign(number + 1)
                path = manager.save(step if start else None, check_interval=number != 8)
                log.append((path and os.path.basename(path), [os.path.basename(p) for p in manager.checkpoints]))
        return log, sorted(os.listdir(folder))

    assert history(tf, tmp_path / "ours") == history(tensorflow, tmp_path / "theirs")


@pytest.mark.parametrize("folder", ["layers=[64,32]", "*", "ram://saving/[a]"])
def test_a_folder_is_not_a_pattern(tmp_path, monkeypatch, folder):
    monkeypatch.chdir(tmp_path)
    variable = tf.Variable(0.0)
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(v=variable), folder, max_to_keep=2)
    for value in 1.0, 2.0, 3.0:
        variable.assign(value)
        manager.save(min(value, 2) if value < 3 else None)
    manager.save(3)
    variable.assign(0.0)
    manager.checkpoint.restore(tf.train.latest_checkpoint(folder))
    assert variable.numpy() == 3
    assert len(tf.io.gfile.listdir(folder)) == 5


def test_a_copied_folder_leaves_its_original_alone(tmp_path):
    checkpoint = tf.train.Checkpoint(v=tf.Variable(0.0))
    tf.train.CheckpointManager(checkpoint, tmp_path / "first", 1).save()
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    called = []
    options = tf.train.CheckpointOptions(experimental_write_callbacks=[called.append])
    assert [tf.train.CheckpointManager(checkpoint, tmp_path / "second", 1).save(options=options)] == called
    assert len(os.listdir(tmp_path / "first")) == len(os.listdir(tmp_path / "second")) == 3
    assert list(itertools.islice(tf.train.checkpoints_iterator(tmp_path / "second", timeout=0), 3)) == called


def test_views(tmp_path):
    root = tf.train.Checkpoint(a=tf.Variable(1.0), b=[tf.Variable(2.0)])
    assert list(tf.train.TrackableView.children(root)) == ["a", "b"]
    assert len(tf.train.TrackableView(root).descendants()) == 4
    view = tf.train.CheckpointView(root.write(tmp_path / "ckpt"))
    assert (view.children(0), view.descendants()) == ({"a": 1, "b": 2}, [0, 1, 2, 3])
    other = tf.train.Checkpoint(a=root.a, c=tf.Variable(3.0))
    matched, only_saved, only_own = view.diff(other)
    assert (list(matched), only_saved, len(only_own)) == ([0, 1], [2, 3], 1)


def test_the_ops_write_slices_and_merge_them(tensorflow, tmp_path):
    whole = np.arange(12, dtype=np.float32).reshape(4, 3)
    parts, merged = [str(tmp_path / "temp" / name) for name in "ab"], str(tmp_path / "merged")
    for _ in range(2):
        for part, start in zip(parts, (0, 2)):
            tensors = [whole[start : start + 2], start]
            tf.raw_ops.SaveV2(
                prefix=part, tensor_names=["w", f"n{start}"], shape_and_slices=[f"4 3 {start},2:-", ""], tensors=tensors
            )
        tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=merged)
        assert sorted(os.listdir(tmp_path)) == [f"merged.data-0000{n}-of-00002" for n in "01"] + ["merged.index"]
    tf.raw_ops.Save(filename=str(tmp_path / "old"), tensor_names=["w", "n2"], data=[whole, 2])
    for path, library in itertools.product([merged, str(tmp_path / "old")], [tf, tensorflow]):
        np.testing.assert_array_equal(library.train.load_variable(path, "w"), whole)
        assert library.train.load_variable(path, "n2") == 2
    with pytest.raises(tf.errors.InvalidArgumentError, match="used twice"):
        tf.raw_ops.SaveV2(prefix=merged, tensor_names=["a", "a"], shape_and_slices=["", ""], tensors=[1, 2])


def test_an_attribute_named_self_attention_is_saved(tmp_path):
    module = tf.Module()
    module._self_attention = tf.Variable(1.0)
    path = tf.train.Checkpoint(module=module).write(str(tmp_path / "checkpoint"))
    tf.saved_model.save(module, str(tmp_path / "model"))
    module._self_attention.assign(2.0)
    tf.train.Checkpoint(module=module).read(path)
    assert module._self_attention == tf.saved_model.load(str(tmp_path / "model"))._self_attention == 1
    assert len(module.variables) == 1
