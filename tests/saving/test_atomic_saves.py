"""A save that fails or is killed at any moment leaves the old state or the new one, whole."""

import builtins
import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import rillet as tf
from rillet._src.files import folders

CHANGES = ["replace", "rename", "link", "unlink", "mkdir", "rmdir", "chmod"]


class Killed(BaseException):
    pass


class Disk:
    """Fails its `limit`-th change: only that one, or also all later ones, as a full disk or a dead process does."""

    def __init__(self, patch, limit, error, lasting):
        self.count, self.limit, self.error, self.lasting = 0, limit, error, lasting
        for owner, name in [*((os, name) for name in CHANGES), (folders, "exchange")]:
            patch.setattr(owner, name, self.guarded(getattr(owner, name)))
        real_open = open

        def opened(path, mode="r", *args, **kwargs):
            if "w" not in mode:
                return real_open(path, mode, *args, **kwargs)
            return File(self, self.guarded(real_open)(path, mode, buffering=0))

        patch.setattr(builtins, "open", opened)

    def step(self):
        self.count += 1
        if self.count == self.limit or (self.lasting and self.count > self.limit):
            raise self.error

    def guarded(self, function):
        return lambda *args, **kwargs: self.step() or function(*args, **kwargs)


class File:
    def __init__(self, disk, file):
        self.disk, self.file = disk, file

    def write(self, data):
        self.file.write(data[: len(data) // 2])
        self.disk.step()
        self.file.write(data[len(data) // 2 :])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.close()
        self.disk.step()


def versioned(version):
    """A model in whose graph, variables and asset the version can be told apart."""
    model = tf.Module()
    model.first, model.second = tf.Variable([version] * version), tf.Variable(version)
    model.read = tf.function(lambda: tf.constant(version), [], autograph=False)
    return model


class Checkpoints:
    def save(self, folder, version):
        model = versioned(version)
        tf.train.Checkpoint(first=model.first, second=model.second).write(folder / "ckpt")

    def found(self, prefix):
        values = [tf.train.load_variable(prefix, f"{name}/.ATTRIBUTES/VARIABLE_VALUE") for name in ("first", "second")]
        return {*values[0].tolist(), int(values[1])}

    def read(self, folder):
        return self.found(folder / "ckpt")


class Managed(Checkpoints):
    def save(self, folder, version):
        model = versioned(version)
        tf.train.CheckpointManager(tf.train.Checkpoint(first=model.first, second=model.second), folder, 1).save(version)

    def read(self, folder):
        return self.found(tf.train.latest_checkpoint(folder))


class Models:
    def save(self, folder, version):
        model = versioned(version)
        model.file = tf.saved_model.Asset(folder.parent.parent / str(version) / "asset")
        tf.saved_model.save(model, folder)

    def read(self, folder):
        model = tf.saved_model.load(folder)
        in_graph = model.read.concrete_functions[0].call_once()
        return {
            *model.first.numpy().tolist(),
            int(model.second),
            int(in_graph),
            int(tf.io.read_file(model.file).numpy()),
        }


def unsupported(*_, **__):
    raise OSError(errno.ENOTSUP, "not supported")


def copy(source, target, **_):
    with open(source, "rb") as original, open(target, "wb") as file:
        file.write(original.read())


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.mark.parametrize("failure", ["once", "full", "killed"])
@pytest.mark.parametrize(
    ("kind", "lacks"),
    [(Checkpoints, ()), (Checkpoints, ("link",)), (Managed, ()), (Models, ()), (Models, ("exchange",))],
)
def test_a_failure_at_every_change(tmp_path, monkeypatch, kind, lacks, failure):
    saver, base, folder = kind(), tmp_path / "base", tmp_path / "base" / "state"
    for version in 1, 2, 3:
        (tmp_path / str(version)).mkdir()
        (tmp_path / str(version) / "asset").write_text(str(version))
    for name in lacks:
        monkeypatch.setattr(folders if name == "exchange" else os, name, unsupported)
    monkeypatch.setattr(shutil, "copy2", copy)
    saver.save(folder, 1)
    (folder / "assets.extra").mkdir()
    (folder / "assets.extra" / "warmup").write_text("mine")
    shutil.copytree(base, tmp_path / "start")
    seen = set()
    for limit in itertools.count(1):
        shutil.rmtree(base)
        shutil.copytree(tmp_path / "start", base)
        error = Killed() if failure == "killed" else OSError(errno.ENOSPC, "full")
        with monkeypatch.context() as patch:
            disk = Disk(patch, limit, error, failure != "once")
            try:
                saver.save(folder, 2)
                allowed = [{2}]
            except (Killed, tf.errors.ResourceExhaustedError):
                allowed = [{1}, {2}]
        found = saver.read(folder)
        assert found in allowed
        seen |= found
        if failure == "killed":  # The next save copes with what is left, and clears it away.
            saver.save(folder, 3)
            assert saver.read(folder) == {3}
            assert kind is Managed or listing(base) == listing(tmp_path / "start")
        assert (folder / "assets.extra" / "warmup").read_text() == "mine"
        if disk.count < limit:
            break
    assert seen == {1, 2}


SAVES_FOREVER = """
import itertools, sys
import numpy as np
import rillet as tf

for version in itertools.count():
    model = tf.train.Checkpoint(v=tf.Variable(np.full(300_000 + version, version)))
    model.read = tf.function(lambda: tf.constant(version), [], autograph=False)
    tf.saved_model.save(model, sys.argv[1] + "/model")
    model.write(sys.argv[1] + "/ckpt")
    if not version:
        print(flush=True)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_real_kills(tensorflow, tmp_path):
    """A stopped process has left on disk what a killed one would, so each process shows many moments."""
    pauses = np.random.default_rng(0).uniform(0, 0.01, (2, 15))
    for series in pauses:
        with subprocess.Popen([sys.executable, "-c", SAVES_FOREVER, tmp_path], stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout.readline()
                for position, pause in enumerate(series, 1):
                    time.sleep(pause)
                    is_last = position == len(series)
                    process.send_signal(signal.SIGKILL if is_last else signal.SIGSTOP)
                    process.wait() if is_last else os.waitpid(process.pid, os.WUNTRACED)
                    library = tensorflow if is_last else tf
                    model = library.saved_model.load(str(tmp_path / "model"))
                    assert np.unique(model.v.numpy()).tolist() == [int(model.read())]
                    value = library.train.load_variable(str(tmp_path / "ckpt"), "v/.ATTRIBUTES/VARIABLE_VALUE")
                    assert np.unique(value).tolist() == [len(value) - 300_000]
                    process.send_signal(signal.SIGCONT)
            finally:
                process.kill()


def test_other_places(tmp_path, monkeypatch):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    (tmp_path / "real" / "keras_metadata.pb").write_text("of another model")
    (tmp_path / "real" / "outside").symlink_to(tmp_path)
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    for folder, version in itertools.product([tmp_path / "link", ".", "ram://atomic/model"], [1, 2]):
        tf.saved_model.save(versioned(version), folder)
        assert int(tf.saved_model.load(folder).second) == version
        assert {*tf.io.gfile.listdir(folder)} - {"outside", "assets"} == {"saved_model.pb", "variables"}
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real" / "outside").is_symlink()


@pytest.fixture
def synced(monkeypatch):
    """The inodes that have been synced before each rename over a file or exchange of folders, and in the end."""
    inodes, moments = set(), []
    fsync, replace, exchange = os.fsync, os.replace, folders.exchange

    def noting(function):
        def noted(source, target):
            if os.path.exists(target):
                moments.append((os.path.basename(target), set(inodes)))
            function(source, target)

        return noted

    monkeypatch.setattr(os, "fsync", lambda file: inodes.add(os.fstat(file).st_ino) or fsync(file))
    monkeypatch.setattr(os, "replace", noting(replace))
    monkeypatch.setattr(folders, "exchange", noting(exchange))
    return inodes, moments


@pytest.mark.parametrize(
    ("switch", "save", "pattern"),
    [
        ("state", lambda model, path: tf.saved_model.save(model, path), "state/**/*"),
        ("state.index", lambda model, path: tf.train.Checkpoint(model).write(path), "state.data*"),
        ("checkpoint", lambda model, path: tf.train.Checkpoint(model).save(path + str(time.time_ns())), "state*"),
    ],
)
def test_new_state_is_on_the_disk_before_it_replaces_old(tmp_path, synced, switch, save, pattern):
    (inodes, moments), model = synced, tf.Module()
    model.weight = tf.Variable(1.0)
    save(model, str(tmp_path / "state"))
    assert not inodes
    old = set(tmp_path.glob(pattern)) if switch == "checkpoint" else set()
    save(model, str(tmp_path / "state"))
    new = {path.stat().st_ino for path in set(tmp_path.glob(pattern)) - old}
    assert new
    assert new <= next(before for name, before in moments if name == switch)
    assert tmp_path.stat().st_ino in inodes
