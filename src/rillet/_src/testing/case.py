"""`TestCase` itself, with its sessions and temporary files, and `main`."""

from __future__ import annotations

import atexit
import functools
import os
import random
import re
import shutil
import sys
import tempfile
import unittest
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from rillet._src.core import nest
from rillet._src.core.context import executing_eagerly
from rillet._src.core.errors import InvalidArgumentError, OpError
from rillet._src.graph import scopes
from rillet._src.graph.nodes import default_session
from rillet._src.ops import random_seeds
from rillet._src.ops.indexed_slices import IndexedSlices
from rillet._src.ops.sparse_tensor import SparseTensor
from rillet._src.runtime.feeding import IndexedSlicesValue, SparseTensorValue
from rillet._src.runtime.session import Session
from rillet._src.testing.arrays import ArrayAssertions

_SEED = 87654321  # TensorFlow's, which suites that draw from NumPy were tuned to.


@functools.cache
def get_temp_dir() -> str:
    """A folder that lasts as long as the process."""
    folder = tempfile.mkdtemp(prefix="rillet-test-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


class _Temporary(os.PathLike[str]):
    """A file or folder, with the methods of absl's."""

    def __init__(self, path: Path) -> None:
        self.full_path = str(path)
        self.read_text, self.read_bytes = path.read_text, path.read_bytes
        self.write_text, self.write_bytes = path.write_text, path.write_bytes

    def __fspath__(self) -> str:
        return self.full_path

    def _new(self, name: str | None) -> Path:
        return Path(self, name or os.urandom(8).hex())

    def mkdir(self, dir_path: str | None = None) -> _Temporary:
        path = self._new(dir_path)
        path.mkdir(parents=True, exist_ok=True)
        return _Temporary(path)

    def create_file(
        self,
        file_path: str | None = None,
        content: str | bytes | None = None,
        mode: str = "w",
        encoding: str = "utf8",
        errors: str = "strict",
    ) -> _Temporary:
        path = self._new(file_path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode.replace("t", "").replace("b", "") + "b") as file:
            file.write(content.encode(encoding, errors) if isinstance(content, str) else content or b"")
        return _Temporary(path)


def _value(leaf: Any) -> Any:
    if isinstance(leaf, SparseTensor):
        return SparseTensorValue(*map(_value, (leaf.indices, leaf.values, leaf.dense_shape)))
    if isinstance(leaf, IndexedSlices):
        return IndexedSlicesValue(*map(_value, (leaf.values, leaf.indices, leaf.dense_shape)))
    if hasattr(leaf, "row_splits"):
        return leaf
    if hasattr(leaf, "numpy"):
        return leaf.numpy()
    return nest.map_structure(_value, leaf()) if callable(leaf) else leaf


class _EagerSession:
    def __init__(self, evaluate: Callable[[Any], Any]) -> None:
        self._evaluate = evaluate

    def run(self, fetches: Any, feed_dict: Any = None) -> Any:
        if feed_dict:
            raise RuntimeError("Nothing can be fed while running eagerly.")
        return self._evaluate(fetches)


class TestCase(ArrayAssertions):
    """A `unittest.TestCase` that seeds the random numbers, and evaluates and compares tensors in either mode."""

    _cached_session: Session | None = None
    _temp_dir: str | None = None

    def setUp(self) -> None:
        super().setUp()
        random.seed(_SEED)
        np.random.seed(_SEED)
        scopes.reset_default_graph()
        random_seeds.set_seed(_SEED)

    def get_temp_dir(self) -> str:
        """A folder of this test's own."""
        if self._temp_dir is None:
            self._temp_dir = tempfile.mkdtemp(dir=get_temp_dir())
        return self._temp_dir

    def create_tempdir(self, name: str | None = None, cleanup: Any = None) -> _Temporary:
        """Whatever `cleanup` says, temporary files go when the process ends."""
        return _Temporary(Path(self.get_temp_dir())).mkdir(name)

    def create_tempfile(
        self,
        file_path: str | None = None,
        content: str | bytes | None = None,
        mode: str = "w",
        encoding: str = "utf8",
        errors: str = "strict",
        cleanup: Any = None,
    ) -> _Temporary:
        return _Temporary(Path(self.get_temp_dir())).create_file(file_path, content, mode, encoding, errors)

    def enter_context(self, manager: Any) -> Any:
        return self.enterContext(manager)

    def evaluate(self, tensors: Any) -> Any:
        """The NumPy values of a nest of tensors."""
        if executing_eagerly():
            return nest.map_structure(_value, tensors)
        with nullcontext(default_session.get()) if default_session.get() else self.cached_session() as session:
            return session.run(tensors)

    @contextmanager
    def session(
        self, graph: Any = None, config: Any = None, use_gpu: bool = True, force_gpu: bool = False
    ) -> Iterator[Any]:
        """A new session, which is the default one in the block."""
        if force_gpu:
            self.skipTest("rillet has no GPU device.")
        with (
            nullcontext(_EagerSession(self.evaluate)) if executing_eagerly() else Session("", graph, config) as session
        ):
            yield session

    @contextmanager
    def cached_session(
        self, graph: Any = None, config: Any = None, use_gpu: bool = True, force_gpu: bool = False
    ) -> Iterator[Any]:
        """Like `session`, but it is the same throughout the test."""
        if executing_eagerly() or force_gpu:
            with self.session(force_gpu=force_gpu) as session:
                yield session
            return
        session = self._cached_session
        if session is None or session.graph is not (graph or scopes.get_default_graph()):
            session = self._cached_session = Session("", graph, config)
            self.addCleanup(session.close)
        with session.graph.as_default(), session.as_default():
            yield session

    def test_session(self, graph: Any = None, config: Any = None, use_gpu: bool = True, force_gpu: bool = False) -> Any:
        """The old name of `cached_session`. Runners take it for a test."""
        if self._testMethodName == "test_session":
            self.skipTest("This is not a test.")
        return self.cached_session(graph, config, use_gpu, force_gpu)

    @contextmanager
    def assertRaisesWithPredicateMatch(self, exception_type: Any, expected_err_re_or_predicate: Any) -> Iterator[None]:
        with self.assertRaises(exception_type) as caught:
            yield
        error, wanted = caught.exception, expected_err_re_or_predicate
        self._check(wanted(error) if callable(wanted) else re.search(wanted, str(error)), f"Unexpected error: {error}")

    def assertRaisesOpError(self, expected_err_re_or_predicate: Any) -> Any:
        return self.assertRaisesWithPredicateMatch(OpError, expected_err_re_or_predicate)

    def assertRaisesWithLiteralMatch(
        self,
        expected_exception: Any,
        expected_exception_message: str,
        callable_obj: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        pattern, call = rf"\A{re.escape(expected_exception_message)}\Z", [callable_obj, *args] if callable_obj else []
        return self.assertRaisesRegex(expected_exception, pattern, *call, **kwargs)

    def fail(self, msg: Any = None, user_msg: Any = None) -> NoReturn:
        super().fail(msg if user_msg is None else f"{msg} : {user_msg}")

    def assertRaisesIncompatibleShapesError(self, exception_type: Any = InvalidArgumentError) -> Any:
        return self.assertRaisesWithPredicateMatch(exception_type, "(?i)incompatible shapes|broadcast")


def main(argv: list[str] | None = None) -> None:
    """Runs the tests of the main module. A suite that uses absl gets its runner, which parses its flags."""
    sys.modules.get("absl.testing.absltest", unittest).main(argv=argv)
