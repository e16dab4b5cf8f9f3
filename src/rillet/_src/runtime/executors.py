"""Executors, which run a thread's ops in order, and cancellation."""

from __future__ import annotations

import collections
import contextvars
import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from rillet._src.core import cancellation
from rillet._src.core.scoped import setting
from rillet._src.runtime import workers
from rillet._src.runtime.placement import Scoped, configure, configured, placed, remote_executor


class Executor(Scoped):
    """Runs the ops of a `with` block in order: at once or, if `asynchronous`, on another thread.

    An asynchronous executor gives pending tensors, and blocks while `in_flight_limit` ops, if that is positive, are
    unfinished. After an op has failed, it raises that error for all that follows, until `clear_error`.
    """

    def __init__(self, asynchronous: bool = False, in_flight_limit: int = 0) -> None:
        if in_flight_limit < 0:
            raise ValueError(f"`in_flight_limit` must be positive, or 0 for none, but is {in_flight_limit}.")
        self.asynchronous, self.in_flight_limit = asynchronous, in_flight_limit
        self._queue: collections.deque[tuple[Callable[[], Any], Future[Any]]] = collections.deque()  # The first runs.
        self._changed = threading.Condition()
        self._error: BaseException | None = None
        self._interrupted = threading.Event()

    def submit(self, job: Callable[[], Any]) -> Future[Any]:
        """Queues a job, which sees the context variables of its caller."""
        future: Future[Any] = Future()
        with self._changed:
            self._wait_for(lambda: not 0 < self.in_flight_limit <= len(self._queue))
            self._raise_error()
            if not self._queue:
                workers.start(self._drain)
            self._queue.append((functools.partial(contextvars.copy_context().run, self._run, job), future))
        return future

    def _run(self, job: Callable[[], Any]) -> Any:
        with cancellation.cancelled_by(self._interrupted):
            cancellation.check()
            return job()

    def _drain(self) -> None:
        with self._changed:
            more = bool(self._queue)
        while more:
            job, future = self._queue[0]
            try:
                future.set_result(job())
            except BaseException as error:
                with self._changed:
                    self._error = error
                    while self._queue:
                        self._queue.popleft()[1].set_exception(error)
                    self._changed.notify_all()
                return
            with self._changed:
                self._queue.popleft()
                more = bool(self._queue)
                self._changed.notify_all()

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        try:
            self._changed.wait_for(condition)
        except KeyboardInterrupt:  # Only the main thread hears it, but it is meant for the work.
            self._interrupted.set()
            raise

    def _raise_error(self) -> None:
        if self._error is not None:
            raise self._error.with_traceback(None)

    def wait(self) -> None:
        """Returns when every op so far has run, or raises the error of the one that failed."""
        with self._changed:
            self._wait_for(lambda: not self._queue)
            self._raise_error()

    def clear_error(self) -> None:
        """Lets ops run again. The outputs of those that failed or were dropped keep the error."""
        with self._changed:
            if self._interrupted.is_set():
                self._wait_for(lambda: not self._queue)
                self._interrupted.clear()
            self._error = None

    @contextmanager
    def _scope(self) -> Iterator[None]:
        current_executor().wait()  # Effects keep their order from one executor to the next.
        with configured(executor=self if self.asynchronous else None):
            yield
        self.wait()


_SYNCHRONOUS = Executor()


def current_executor() -> Executor:
    """The executor of this thread. A thread starts with a synchronous one."""
    return placed().executor or _SYNCHRONOUS


def set_executor(executor: Executor) -> None:
    """Replaces the executor of this thread, once the old one has finished."""
    current_executor().wait()
    configure(executor=executor if executor.asynchronous else None)


def set_synchronous_execution(enable: bool | None) -> None:
    """With `False`, the ops of this thread return before they have run. `None` is `True`."""
    asynchronous = enable is not None and not enable
    if asynchronous != current_executor().asynchronous:
        set_executor(Executor(asynchronous))


def get_synchronous_execution() -> bool:
    return not current_executor().asynchronous


@contextmanager
def async_scope() -> Iterator[None]:
    """Ops that are placed on workers return before they have run. Its end waits, unless that is by an exception."""
    executor = remote_executor.get() or Executor(asynchronous=True)
    with setting(remote_executor, executor):
        yield
    executor.wait()
    current_executor().wait()


def async_clear_error() -> None:
    """Lets the ops of this thread run again after an asynchronous one has failed."""
    for executor in filter(None, [current_executor(), remote_executor.get()]):
        executor.clear_error()


class CancellationManager(Scoped):
    """Once any thread calls `start_cancel`, the ops, calls and loops in its `with` blocks raise `CancelledError`."""

    def __init__(self) -> None:
        self._cancelled = threading.Event()

    @property
    def is_cancelled(self) -> bool:
        return self._cancelled.is_set()

    def start_cancel(self) -> None:
        """Cancels for good. It does not wait for the work to end."""
        self._cancelled.set()

    def get_cancelable_function(self, concrete_function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, with each call under this manager."""

        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return concrete_function(*args, **kwargs)

        return call

    @contextmanager
    def _scope(self) -> Iterator[None]:
        with cancellation.cancelled_by(self._cancelled), configured(cancellable=True):
            yield
