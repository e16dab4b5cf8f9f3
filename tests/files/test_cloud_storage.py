"""What is particular to `gs://`, and what a bad network does to it."""

import os
import runpy
import uuid

import numpy as np
import pytest

import rillet as tf
from rillet import errors
from rillet._src.files import gcs
from rillet.io import gfile

DATA = np.random.default_rng(0).bytes(50_000)
CLEAR = (errors.UnavailableError, errors.DataLossError)


@pytest.fixture
def store(cloud, monkeypatch):
    store = tf.runtime.get_filesystem("gs")
    monkeypatch.setattr(store, "options", store.options)
    return store


@pytest.fixture
def path(store):
    return f"gs://bucket/{uuid.uuid4().hex}"


def read(path):
    return tf.io.read_file(path).numpy()


def write(path, data, mode="wb"):
    with gfile.GFile(path, mode) as file:
        file.write(data)


def test_names(path):
    assert gcs.split_object("gs://bucket/path/to/object") == ("bucket", "path/to/object")
    assert gcs.split_object("gs://bucket/", needs_object=False) == ("bucket", "")
    for bad, needs_object in (
        ("bucket/object", False),
        ("gs://bucket", False),
        ("gs://bucket/", True),
        ("gs:///a", True),
    ):
        with pytest.raises(errors.InvalidArgumentError):
            gcs.split_object(bad, needs_object)
    write(f"{path}/SubDir/inner", "")
    write(f"{path}/TestFile.csv", "")
    assert gfile.listdir(path) == ["SubDir/", "TestFile.csv"]
    assert (gfile.isdir("gs://bucket"), gfile.exists("gs://other/a"), gfile.isdir("gs://other")) == (True, False, False)
    with pytest.raises(errors.InvalidArgumentError):
        read("gs://bucket")
    with pytest.raises(errors.NotFoundError):
        write("gs://other/a", "a")


@pytest.mark.parametrize("block_size", [0, 4, 1000])
def test_ranges(block_size, store, path):
    store.set_option("block_size", block_size)
    with store.open(path, "r") as file:
        with pytest.raises(errors.NotFoundError):
            file.read()
        write(path, "0123456789")
        assert (file.read(6), file.read(6), file.read(6)) == (b"012345", b"6789", b"")
    assert store.read(path, 7, 2) == b"78"
    write(path, DATA)
    store.set_option("block_size", block_size * 20)
    with store.open(path, "r") as file:
        assert b"".join(iter(lambda: file.read(777), b"")) == DATA


@pytest.mark.parametrize("compose", ["0", "1"])
def test_flush_publishes(compose, path):
    tf.raw_ops.FileSystemSetConfiguration(scheme="gs", key="compose", value=compose)
    with gfile.GFile(f"{path}/log", "w") as file:
        for position in 4, 8:
            file.write("abcd")
            assert file.tell() == position
            file.flush()
            assert read(f"{path}/log") == b"abcd" * (position // 4)
    with gfile.GFile(f"{path}/log", "a") as file:
        file.write("e")
        assert file.tell() == 9
    assert (read(f"{path}/log"), gfile.listdir(path)) == (b"abcdabcde", ["log"])


def test_an_object_that_changes_is_not_spliced(store, path):
    store.set_option("block_size", 0)
    write(path, DATA)
    with gfile.GFile(path, "rb") as file:
        file.read(1)
        write(path, DATA + DATA)
        with pytest.raises(errors.AbortedError, match="replaced"):
            file.read()


@pytest.mark.parametrize("fault", [503, 429, "refuse", "drop", "end early", "garble"])
def test_reading_over_a_bad_network(fault, cloud, path, tmp_path):
    write(path, DATA)
    for match in "/download/", "GET /storage/":
        with cloud.failing(fault, match, times=2) as hit:
            assert (read(path), len(hit)) == (DATA, 2)
    (tmp_path / "old").write_bytes(b"old")
    with cloud.failing(fault, "/download/"):
        with pytest.raises(
            errors.DataLossError if fault in ("end early", "garble") else errors.InternalError, match=path
        ):
            read(path)  # An op reports a lost connection as its own fault.
        for attempt in lambda x: gfile.GFile(x).readline(), lambda x: gfile.copy(x, tmp_path / "old", True):
            with pytest.raises(CLEAR, match=path):
                attempt(path)
    assert (os.listdir(tmp_path), (tmp_path / "old").read_bytes()) == (["old"], b"old")


@pytest.mark.parametrize("fault", [503, "refuse", "short upload", "lose answer"])
def test_writing_over_a_bad_network(fault, cloud, path, monkeypatch):
    monkeypatch.setattr(gcs, "CHUNK", 20_000)
    for after in range(3):
        with cloud.failing(fault, "PUT", times=1, after=after) as hit:
            write(path, DATA[after:])
        assert (read(path), len(hit)) == (DATA[after:], 1)
    write(path, b"old")
    with cloud.failing(fault, "PUT", after=1), pytest.raises(errors.OpError, match=path):
        write(path, DATA)
    assert read(path) == b"old"


def test_failure_is_not_absence(cloud, path):
    for status, error in (503, errors.UnavailableError), (403, errors.PermissionDeniedError):
        for function in gfile.exists, gfile.isdir, gfile.listdir, lambda x: gfile.glob(f"{x}/*"):
            with cloud.failing(status), pytest.raises(error):
                function(path)


def test_a_model_loads_from_a_bucket(shared, cloud, path):
    folder, check = shared / "models" / "basic-pitch", runpy.run_path(str(shared / "models" / "check.py"))
    for file in (folder / "model").rglob("*.*"):
        gfile.copy(file, f"{path}/{file.relative_to(folder / 'model')}")
    with cloud.failing("end early", "variables.data"), pytest.raises(CLEAR):
        tf.saved_model.load(path)
    with cloud.failing("drop", "/download/", times=2, after=1):
        serve = tf.saved_model.load(path).signatures["serving_default"]
    outputs = serve(**check["arrays"](folder / "inputs.npz"))
    check["compare"]({key: value.numpy() for key, value in outputs.items()}, check["arrays"](folder / "expected.npz"))


@pytest.mark.parametrize("start", ["gs://bucket/", "ram://"])
def test_checkpoints(start, store):
    folder, weights = start + uuid.uuid4().hex, tf.Variable([1.0, 2.0])
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(weights=weights), folder, max_to_keep=1)
    manager.save()
    weights.assign([3.0, 4.0])
    manager.save()
    restored = tf.Variable([0.0, 0.0])
    tf.train.Checkpoint(weights=restored).restore(tf.train.latest_checkpoint(folder)).assert_consumed()
    assert restored.numpy().tolist() == [3, 4]
    assert gfile.listdir(folder) == ["checkpoint", "ckpt-2.data-00000-of-00001", "ckpt-2.index"]


def test_a_checkpoint_is_old_or_new_whenever_the_network_goes(cloud, path):
    weights, restored = tf.Variable([0, 0]), tf.Variable([0, 0])
    checkpoint = tf.train.Checkpoint(weights=weights)
    checkpoint.write(f"{path}/c")
    for after in range(1, 1000, 4):
        old = restored.numpy().tolist()
        weights.assign([after, after])
        with cloud.failing(503, after=after) as hit:
            try:
                checkpoint.write(f"{path}/c")
                allowed = [[after, after]]
            except errors.UnavailableError:
                allowed = [old, [after, after]]
        tf.train.Checkpoint(weights=restored).read(f"{path}/c").assert_consumed()
        assert restored.numpy().tolist() in allowed
        if not hit:
            break
    assert 1 < after < 990


def scaler(factor, asset):
    module = tf.Module()
    module.factor, module.asset = tf.Variable(factor), tf.saved_model.Asset(asset)
    module.run = tf.function(lambda x: (x * module.factor, tf.io.read_file(module.asset)))
    module.run.get_concrete_function(tf.TensorSpec([]))
    return module


def answer_of(folder):
    return [each.numpy() for each in tf.saved_model.load(folder).run(tf.constant(1.0))]


@pytest.mark.parametrize("start", ["gs://bucket/", "ram://"])
def test_saved_models(start, store):
    root = start + uuid.uuid4().hex
    for factor, words in (2.0, b"first"), (3.0, b"second"):
        write(f"{root}/words.txt", words)
        tf.saved_model.save(scaler(factor, f"{root}/words.txt"), f"{root}/model[1]")
        assert answer_of(f"{root}/model[1]") == [factor, words]
    assert not any(name.startswith(".") for name in gfile.listdir(f"{root}/model[1]"))


@pytest.mark.parametrize("after", [1, 8])
def test_a_model_is_old_or_new_when_the_network_goes(after, cloud, path):
    write(f"{path}/words.txt", b"old")
    tf.saved_model.save(scaler(2.0, f"{path}/words.txt"), f"{path}/model")
    write(f"{path}/words.txt", b"new")
    with cloud.failing(503, "POST", after=after), pytest.raises(errors.UnavailableError):
        tf.saved_model.save(scaler(3.0, f"{path}/words.txt"), f"{path}/model")
    assert answer_of(f"{path}/model") in ([2.0, b"old"], [3.0, b"new"])


@pytest.mark.parametrize("start", ["gs://bucket/", "ram://"])
def test_records_and_summaries(start, store):
    root = start + uuid.uuid4().hex
    with tf.io.TFRecordWriter(f"{root}/records", "GZIP") as writer:
        writer.write(DATA)
        writer.write(b"")
    assert [each.numpy() for each in tf.data.TFRecordDataset(f"{root}/records", "GZIP")] == [DATA, b""]
    writer = tf.summary.create_file_writer(f"{root}/logs")
    for step in range(2):
        with writer.as_default():
            tf.summary.scalar("loss", 0.5, step=step)
        writer.flush()
        assert len(list(tf.data.TFRecordDataset(gfile.glob(f"{root}/logs/*")))) == step + 2
    writer.close()


def test_a_dataset_does_not_take_a_failure_for_the_end(cloud, path):
    write(path, "line\n" * 100)
    with cloud.failing("end early", "/download/"), pytest.raises(errors.DataLossError):
        list(tf.data.TextLineDataset(path))
