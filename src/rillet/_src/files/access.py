"""Which files the ops of a loaded graph may touch. Nothing here limits code that the user wrote."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from rillet._src.core.errors import PermissionDeniedError
from rillet._src.core.scoped import setting
from rillet._src.files.paths import as_path, is_local, normalize

_confined = ContextVar("confined", default=False)
# What the caller allows: folders and files to read, and to write.
_allowed: ContextVar[tuple[tuple[str, ...], tuple[str, ...]]] = ContextVar("allowed", default=((), ()))
# For the loaded function that started last: the strings that it was given, and its model's own folders.
_granted: ContextVar[tuple[frozenset[bytes], Sequence[str]]] = ContextVar("granted", default=(frozenset(), ()))


def resolve(path: Any) -> str:
    """Where a path leads, after `..` and links."""
    path = normalize(path)
    return os.path.realpath(path) if is_local(path) else path


def allow_paths(read: Any = (), write: Any = ()) -> AbstractContextManager[None]:
    """Within this block, loaded graphs may also read, or read and write, these files and all in these folders."""

    def resolved(paths: Any) -> tuple[str, ...]:
        return tuple(map(resolve, [paths] if isinstance(paths, str | bytes | os.PathLike) else paths))

    readable, writable = _allowed.get()
    return setting(_allowed, (readable + resolved(read), writable + resolved(write)))


def grant(fed: Iterable[bytes], own: Sequence[str]) -> None:
    """Notes what the loaded function that starts now may touch, in place of what the one before could."""
    _granted.set((frozenset(fed), own))


def current_grant() -> Any:
    return _granted.get()


def granting(earlier: Any) -> AbstractContextManager[None]:
    """For work that a call began, such as reading a dataset: within this block, its `current_grant` holds again."""
    return setting(_granted, earlier)


def confined() -> AbstractContextManager[None]:
    """Every file access in this block is checked."""
    return setting(_confined, True)


def is_confined() -> bool:
    return _confined.get()


def checked_once(path: Any, writing: bool = False) -> AbstractContextManager[None]:
    """Checks `path` for a block that touches only files derived from it, such as a checkpoint's shards."""
    check(as_path(path), writing)
    return setting(_confined, False)


def checked_pattern(pattern: Any) -> AbstractContextManager[None]:
    """A pattern that was fed may match anything. For any other, each folder that it enters is checked too."""
    check(as_path(pattern))
    return setting(_confined, _confined.get() and not _is_fed(as_path(pattern)))


def _is_within(path: str, roots: Sequence[str]) -> bool:
    separator = os.sep if is_local(path) else "/"
    return any(path == root or path.startswith(root.removesuffix(separator) + separator) for root in roots)


def _is_fed(path: str) -> bool:
    return not _granted.get()[0].isdisjoint([os.fsencode(path), os.fsencode(f"file://{path}")])


def check(path: str, writing: bool = False) -> None:
    if not _confined.get():
        return
    (readable, writable), (_, own) = _allowed.get(), _granted.get()
    target = resolve(path)
    if _is_within(target, writable if writing else (*readable, *writable, *own)):
        return
    # The loader feeds the model's own paths too. That neither lets it write them nor follow a link out of them.
    is_own = _is_within(target, own) or _is_within(os.path.abspath(path), own)
    if is_own or not _is_fed(path):
        verb = "write" if writing else "read"
        raise PermissionDeniedError.of(
            f"a loaded graph may not {verb} {path!r}. It may read its own assets and variables, and use the paths "
            f"that it is fed. To allow more, call it under `saved_model.allow_paths({verb}=...)`."
        )
