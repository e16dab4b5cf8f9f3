"""A cache that is damaged, full or another machine's never changes a result."""

import errno
from pathlib import Path

import pytest

import rillet as tf
from rillet._src.compiler import cache
from rillet._src.compiler.segments import Requirements
from rillet._src.runtime import stages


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
