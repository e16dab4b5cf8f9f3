"""What a filesystem implements, and what it gets for free."""

from __future__ import annotations

import errno
import functools
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any, NamedTuple

from rillet._src.core import errors
from rillet._src.files import patterns
from rillet._src.files.failures import failure, reporting
from rillet._src.files.options import FilesystemOption
from rillet._src.files.paths import join, normalize, parents
from rillet._src.files.streams import as_stream

CHUNK = 1 << 24
MISSING = (errors.NotFoundError, errors.FailedPreconditionError)


class FileStatistics(NamedTuple):
    length: int = 0
    mtime_nsec: int = 0
    is_directory: bool = False


def spool() -> IO[bytes]:
    """A temporary file that stays in memory while it is small."""
    return tempfile.SpooledTemporaryFile(4 * CHUNK)


def _reported(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def run(self: Filesystem, path: str, *args: Any, **kwargs: Any) -> Any:
        with reporting(path, (OSError, NotImplementedError)):
            return method(self, path, *args, **kwargs)

    return run


class Filesystem:
    """The files of one URI scheme.

    A subclass implements what it can of the first six methods, and overrides the others where it has a better way.
    Paths are whole, normalized URIs. Methods may raise `tf.errors` or `OSError`; callers see `tf.errors`.
    """

    options: Sequence[FilesystemOption] = ()
    writes_whole = False  # Whether a file changes only when it is flushed or closed, and then in one step.
    marks_directories = False  # Whether `children` always ends the names of directories in a slash.

    def __init_subclass__(cls) -> None:
        for name, method in list(vars(cls).items()):
            if name in _OPERATIONS:
                setattr(cls, name, _reported(method))

    def open(self, path: str, mode: str) -> Any:
        """A binary file: with `read` and `seek` for mode `r`, and with `write` for `w` (truncate) and `a` (append)."""
        raise self._lacks("open", path)

    def stat(self, path: str) -> FileStatistics:
        raise self._lacks("stat", path)

    def children(self, path: str) -> list[str]:
        """The names in a directory. Those of directories may end in a slash."""
        raise self._lacks("children", path)

    def create_dir(self, path: str) -> None:
        raise self._lacks("create_dir", path)

    def delete_file(self, path: str) -> None:
        raise self._lacks("delete_file", path)

    def delete_dir(self, path: str) -> None:
        """Removes an empty directory."""
        raise self._lacks("delete_dir", path)

    def exists(self, path: str) -> bool:
        return self._find(path) is not None

    def is_directory(self, path: str) -> bool:
        found = self._find(path)
        return found is not None and found.is_directory

    def size(self, path: str) -> int:
        found = self.stat(path)
        if found.is_directory:
            raise failure(errno.EISDIR, path)
        return found.length

    def read(self, path: str, offset: int, size: int) -> bytes:
        """Exactly `size` bytes. If there are fewer, raises `OutOfRangeError` with those as its `data`."""
        if offset < 0 or size < 0:
            raise errors.invalid(f"{path}: cannot read {size} bytes at the offset {offset}.")
        with reporting(path), self.stream(path, "r") as file:
            file.seek(offset)
            data = file.read(size)
        if len(data) < size:
            error: Any = errors.OutOfRangeError.of(f"{path} has {len(data)} bytes at {offset}, not {size}.")
            error.data = data
            raise error
        return data

    def map(self, path: str) -> memoryview:
        """The contents of a file that is not empty, read-only."""
        if not self.size(path):
            raise errors.invalid(f"{path} is empty, and so cannot be mapped.")
        return self._map(path)

    def stream(self, path: str, mode: str) -> Any:
        """What `open` gives, with all the methods of a Python file."""
        return as_stream(self.open(path, mode), path, mode)

    def create_dirs(self, path: str) -> None:
        """Creates a directory and its parents, unless they exist."""
        missing = []
        for each in (path, *parents(path)):
            if (found := self._find(each)) is not None:
                if not found.is_directory:
                    raise failure(errno.ENOTDIR, each)
                break
            missing.append(each)
        for each in reversed(missing):
            with suppress(errors.AlreadyExistsError):
                self.create_dir(each)

    def delete_recursively(self, path: str) -> tuple[int, int]:
        """Removes all that it can. The files and directories left are `(0, 0)`, or the `undeleted` of the error."""
        failures: list[tuple[bool, Any]] = []

        def remove(entry: str) -> None:
            is_tree = False
            try:
                if is_tree := not self._unlink(entry):
                    for name in self.names_in(entry):
                        remove(join(entry, name))
                    self.delete_dir(entry)
            except errors.OpError as error:
                # A directory that exists only through its contents goes with them.
                if not isinstance(error, errors.NotFoundError) or (entry == path and not started):
                    failures.append((is_tree, error))

        started = self.exists(path)
        remove(path)
        if failures:
            directories, error = sum(is_tree for is_tree, _ in failures), failures[0][1]
            error.undeleted = (len(failures) - directories, directories) if started else (0, 1)
            raise error
        return 0, 0

    def receive(self, path: str, source: IO[bytes]) -> None:
        """Gives a file the contents of `source`. After a failure it has its old ones."""
        with _spooled(source) as contents, self._undoing(path):  # The source may be this file by another name.
            self._fill(path, contents)

    def copy(self, path: str, target: str) -> None:
        """Copies a file, over `target` if that exists."""
        self.size(path)
        if path != target:
            with reporting(path), self.stream(path, "r") as source:
                self.receive(target, source)

    def rename(self, path: str, target: str) -> None:
        """Moves a file or a directory, over `target` if that is a file or an empty directory respectively."""
        if self._check_rename(path, target):
            (self._move_directory if self.is_directory(path) else self._move_file)(path, target)

    def glob(self, pattern: str) -> list[str]:
        return patterns.matches(pattern, lambda path: self.exists(normalize(path)), self.names_in)

    def names_in(self, path: str) -> list[str]:
        """The plain names in a directory, and none for anything else."""
        try:
            return [name.rstrip("/") for name in self.children(normalize(path))]
        except MISSING:
            return []

    def option(self, name: str) -> FilesystemOption:
        if not self.options:
            raise errors.UnimplementedError.of(f"{type(self).__name__} has no options, so it has no {name!r}.")
        for option in self.options:
            if option.name == name:
                return option
        names = ", ".join(option.name for option in self.options)
        raise errors.NotFoundError.of(f"{type(self).__name__} has no option {name!r}. It has: {names}.")

    def set_option(self, name: str, values: Any) -> None:
        """Gives an option a value, or a list of them."""
        changed = self.option(name).with_values(values)
        self.options = [changed if option.name == name else option for option in self.options]

    def _lacks(self, operation: str, path: str) -> errors.OpError:
        return errors.UnimplementedError.of(f"{path}: {type(self).__name__} does not implement `{operation}`.")

    def _find(self, path: str) -> FileStatistics | None:
        try:
            return self.stat(path)
        except MISSING:
            return None

    def _unlink(self, path: str) -> bool:
        """Removes a file or a link, and says whether it was one. Only trying tells a link from its directory."""
        try:
            self.delete_file(path)
        except errors.OpError:
            if not self.is_directory(path):
                raise
            return False
        return True

    def _map(self, path: str) -> memoryview:
        return memoryview(self.read(path, 0, self.size(path)))

    def _check_parents(self, path: str) -> None:
        """For filesystems that would not notice a file being used as a directory."""
        for parent in parents(path):
            if (found := self._find(parent)) is not None:
                if not found.is_directory:
                    raise failure(errno.ENOTDIR, path)
                return

    def _check_writable(self, path: str) -> None:
        with suppress(errors.PermissionDeniedError):  # One may have leave to write but not to look.
            if self.is_directory(path):
                raise failure(errno.EISDIR, path)
            self._check_parents(path)

    def _check_rename(self, path: str, target: str) -> bool:
        """Whether there is anything to do."""
        source = self.stat(path)
        if path == target:
            return False
        if source.is_directory and path in parents(target):
            raise errors.invalid(f"{path} cannot be moved into itself, to {target}.")
        found = self._find(target)
        if found is None:
            self._check_parents(target)
        elif found.is_directory != source.is_directory:
            raise failure(errno.EISDIR if found.is_directory else errno.ENOTDIR, target)
        elif found.is_directory and self.children(target):
            raise failure(errno.ENOTEMPTY, target)
        return True

    def _fill(self, path: str, contents: IO[bytes]) -> None:
        contents.seek(0)
        with reporting(path), self.stream(path, "w") as file:
            shutil.copyfileobj(contents, file, CHUNK)

    @contextmanager
    def _undoing(self, path: str, is_safe: Callable[[], bool] = lambda: True) -> Iterator[None]:
        """If the block fails, puts a file back as it was."""
        with ExitStack() as stack:
            old = None
            with suppress(errors.NotFoundError), reporting(path), self.stream(path, "r") as file:
                old = stack.enter_context(_spooled(file))
            try:
                yield
            except BaseException:
                with suppress(errors.OpError):
                    if is_safe():
                        self.delete_file(path) if old is None else self._fill(path, old)
                raise

    def _move_file(self, path: str, target: str) -> None:
        with ExitStack() as stack:
            with reporting(path), self.stream(path, "r") as source:
                contents = stack.enter_context(_spooled(source))
            with self._undoing(target, lambda: self.exists(path)):
                self._fill(target, contents)
                self.delete_file(path)
            if not self.exists(target):  # Both were names of one file.
                self._fill(target, contents)

    def _move_directory(self, path: str, target: str) -> None:
        def copy_tree(source: str, destination: str) -> None:
            if not self.is_directory(source):
                return self.copy(source, destination)
            names = self.names_in(source)
            with suppress(errors.AlreadyExistsError):
                self.create_dir(destination)
            for name in names:
                copy_tree(join(source, name), join(destination, name))

        existed = self.exists(target)
        try:
            copy_tree(path, target)
        except BaseException:
            with suppress(errors.OpError):
                for each in [join(target, name) for name in self.names_in(target)] if existed else [target]:
                    self.delete_recursively(each)
            raise
        self.delete_recursively(path)


_OPERATIONS = {name for name, value in vars(Filesystem).items() if callable(value) and name[0] != "_"}


@contextmanager
def _spooled(source: IO[bytes]) -> Iterator[IO[bytes]]:
    with spool() as contents:
        shutil.copyfileobj(source, contents, CHUNK)
        yield contents
