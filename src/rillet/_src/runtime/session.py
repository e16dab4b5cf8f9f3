"""`Session`: runs parts of a graph. Each set of feeds and fetches is pruned and compiled once."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from rillet._src.core import cancellation, garbage, nest
from rillet._src.core.context import executing_eagerly
from rillet._src.core.errors import CancelledError, NotFoundError, invalid
from rillet._src.core.kernels import Runner
from rillet._src.core.specs import Array
from rillet._src.graph.function import Function
from rillet._src.graph.graph import Graph
from rillet._src.graph.nodes import Operation, SymbolicTensor, default_session
from rillet._src.graph.pruning import prune
from rillet._src.graph.scopes import get_default_graph
from rillet._src.graph.seeded import has_seeded
from rillet._src.graph.steps import Plan
from rillet._src.ops import streams
from rillet._src.ops.resources import Resources, current_resources
from rillet._src.runtime.feeding import Feeds, Fetches, structure_key
from rillet._src.runtime.runnable import runnable

_CALLS_KEPT = 1024
_open_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


def _runner(function: Function, resources: Resources) -> Runner:
    executable = runnable(function, [handle.array for handle in function.captures])  # type: ignore[attr-defined]
    seeded = has_seeded(function)

    def run(arrays: Sequence[Array]) -> list[Array]:
        token = current_resources.set(resources)  # For the ops that look one up as they run, such as iterators.
        try:
            if seeded:
                return streams.run_with(resources.get("", "_random_streams", dict), executable, arrays, True)
            return executable(arrays, True)
        finally:
            current_resources.reset(token)

    return run


class Session:
    """Runs a graph, and holds the values of its variables and tables. `config` only tunes TensorFlow's executor."""

    def __init__(self, target: str = "", graph: Graph | None = None, config: Any = None) -> None:
        _check_target(target)
        if graph is not None and not isinstance(graph, Graph):
            raise TypeError(f"`graph` must be a Graph, but is a {type(graph).__name__}.")
        if config is not None and type(config).__name__ != "ConfigProto":
            raise TypeError(f"`config` must be a ConfigProto, but is a {type(config).__name__}.")
        garbage.collect_if_due()
        self.graph, self.sess_str = graph or get_default_graph(), ""
        self.resources = Resources()
        self._refusal: Callable[[], Exception] | None = None
        self._calls: dict[Any, tuple[Feeds, Runner, Fetches]] = {}
        self._programs: dict[Any, Runner] = {}
        self._blocks: list[ExitStack] = []
        _open_sessions.add(self)

    @property
    def graph_def(self) -> Any:
        return self.graph.as_graph_def()

    def run(self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None) -> Any:
        """The values of `fetches`: tensors, operations or their names, in any nest. `feed_dict` overrides tensors."""
        if options is not None and options.timeout_in_ms > 0:
            with cancellation.time_limit(options.timeout_in_ms / 1000):
                return self.run(fetches, feed_dict)
        if feed_dict is None:
            feed_dict = {}
        elif type(feed_dict) is not dict and not isinstance(feed_dict, Mapping):
            raise TypeError(f"`feed_dict` must be a dictionary, but is a {type(feed_dict).__name__}.")
        feeds, run, wanted = self._calls.get((structure_key(fetches), *feed_dict)) or self._prepare(fetches, feed_dict)
        return wanted.pack(run(feeds.arrays(feed_dict.values())))

    def _prepare(self, fetches: Any, feed_dict: Any) -> tuple[Feeds, Runner, Fetches]:
        self._check_open()
        feeds, wanted = Feeds(self.graph, list(feed_dict)), Fetches(self.graph, fetches)
        program = self._program(feeds.tensors, wanted.tensors, wanted.targets)
        if len(self._calls) >= _CALLS_KEPT:
            self._calls.clear()
        call = self._calls[structure_key(fetches), *feed_dict] = feeds, program, wanted
        return call

    def _program(
        self,
        feeds: Sequence[SymbolicTensor],
        fetches: Sequence[SymbolicTensor],
        targets: Sequence[Operation],
        done: Collection[Operation] = (),
    ) -> Runner:
        key = tuple(tuple(map(id, part)) for part in (feeds, fetches, targets, done))
        if key not in self._programs:
            self._programs[key] = _runner(
                prune(self.graph, feeds, fetches, targets, self.resources, done), self.resources
            )
        return self._programs[key]

    def _check_open(self) -> None:
        if self._refusal:
            raise self._refusal()
        if not self.graph.nodes:
            hint = " Eager execution is on, so build under `with graph.as_default()`." * executing_eagerly()
            raise RuntimeError(f"The session's graph is empty.{hint}")

    def make_callable(self, fetches: Any, feed_list: Any = None, accept_options: bool = False) -> Callable[..., Any]:
        """A function that runs `fetches`, and takes the values for `feed_list` by position."""
        if feed_list is not None and not isinstance(feed_list, list | tuple):
            raise TypeError(f"`feed_list` must be a list or tuple, but is a {type(feed_list).__name__}.")
        keys = [self.graph.as_graph_element(key, allow_operation=False) for key in feed_list or ()]
        Fetches(self.graph, fetches)

        def call(*values: Any, **options: Any) -> Any:
            if len(values) != len(keys) or (options and not accept_options):
                raise TypeError(f"This callable takes {len(keys)} values, but got {len(values) + len(options)}.")
            return self.run(fetches, dict(zip(keys, values)), **options)

        return call

    def partial_run_setup(self, fetches: Any, feeds: Any = None) -> _PartialRun:
        """A handle for `partial_run` calls, which together may fetch and feed each of these once."""
        self._check_open()
        keys = [] if feeds is None else nest.listed(feeds)
        return _PartialRun(self, Feeds(self.graph, keys).tensors, Fetches(self.graph, fetches))

    def partial_run(self, handle: _PartialRun, fetches: Any, feed_dict: Any = None) -> Any:
        """Continues a run. What earlier calls computed is not computed again."""
        self._check_open()
        if not isinstance(handle, _PartialRun) or handle.session is not self:
            raise invalid("`handle` must come from this session's `partial_run_setup`.")
        feeds, wanted = Feeds(self.graph, list(feed_dict or {})), Fetches(self.graph, fetches)
        return wanted.pack(handle.run(dict(zip(feeds.tensors, feeds.arrays((feed_dict or {}).values()))), wanted))

    @contextmanager
    def as_default(self) -> Iterator[Session]:
        """Within this block, `Tensor.eval` and `Operation.run` use this session."""
        previous = default_session.get()
        default_session.set(self)
        try:
            yield self
        finally:
            default_session.set(previous)

    def __enter__(self) -> Session:
        self._blocks.append(ExitStack())
        self._blocks[-1].enter_context(self.graph.as_default())
        return self._blocks[-1].enter_context(self.as_default())

    def __exit__(self, *error: object) -> None:
        self._blocks.pop().close()
        self.close()

    def close(self) -> None:
        """Frees the session's variables and programs."""
        self._shut(lambda: RuntimeError("This session is closed."))
        self.resources.release()

    def _shut(self, refusal: Callable[[], Exception]) -> None:
        self._refusal, self._calls, self._programs = refusal, {}, {}
        _open_sessions.discard(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has its own graph, variables and tables, and is nobody's default."""
        if self._refusal:
            raise self._refusal()
        return Session, ("", self.graph), {"resources": self.resources}

    @staticmethod
    def reset(target: str, containers: Sequence[str] | None = None, config: Any = None) -> None:
        """Releases these containers, or the default one, in every open session, and closes those sessions."""
        _check_target(target)
        for session in list(_open_sessions):
            session.resources.release(containers or [""])
            session._shut(lambda: CancelledError.of("This session was closed by `Session.reset`."))


class InteractiveSession(Session):
    """A session that is the default one from its creation until it is closed."""

    def __init__(self, target: str = "", graph: Graph | None = None, config: Any = None) -> None:
        super().__init__(target, graph, config)
        self._defaults = ExitStack()
        self._defaults.enter_context(self.as_default())
        if graph is not None:
            self._defaults.enter_context(graph.as_default())

    def close(self) -> None:
        super().close()
        self._defaults.close()


def get_default_session() -> Session | None:
    return default_session.get()


def _check_target(target: Any) -> None:
    if not isinstance(target, str | bytes):
        raise TypeError(f"`target` must be a string, but is a {type(target).__name__}. Pass a graph as `graph=`.")
    if target:
        raise NotFoundError.of(f"There is no session target {target!r}. The only one is '', this process.")


class _PartialRun:
    """What a partial run has computed so far, and what it may still be fed and asked for."""

    def __init__(self, session: Session, feeds: Sequence[SymbolicTensor], wanted: Fetches) -> None:
        self.session, self.unfed = session, set(feeds)
        self.unfetched: dict[Any, None] = dict.fromkeys([*wanted.tensors, *wanted.targets])
        self.values: dict[SymbolicTensor, Array] = {}
        self.done: dict[Operation, None] = {}

    def run(self, fed: Mapping[SymbolicTensor, Array], wanted: Fetches) -> list[Array]:
        if not self.unfed and not self.unfetched:
            raise invalid("This partial run has ended: all of it was fed and fetched.")
        asked = dict.fromkeys([*wanted.tensors, *wanted.targets])
        checks: Any = ("fed", fed, self.unfed), ("fetched", asked, self.unfetched)
        for verb, given, allowed in checks:
            for element in given:
                if element not in allowed:
                    raise invalid(f"{element.name!r} has been {verb} already, or was not in `partial_run_setup`.")
        values = self.values | {tensor: np.array(array) for tensor, array in fed.items()}
        later = self.unfed.difference(fed)
        plan = Plan([*values, *later], wanted.tensors, wanted.targets, self.done)
        for tensor in [*wanted.tensors, *(tensor for node in plan.nodes for tensor in node.inputs)]:
            if tensor in later:
                raise invalid(f"These fetches need {tensor.name!r}, which has not been fed yet.")
        remaining = {element: None for element in self.unfetched if element not in asked}
        ran = dict.fromkeys(filter(plan.is_always_alive, plan.nodes))
        kept = self._reused(ran, remaining, {*values, *later})
        program = self.session._program(list(values), [*wanted.tensors, *kept], wanted.targets, self.done)
        results = program(list(values.values()))
        self.values = values | dict(zip(kept, results[len(wanted.tensors) :]))
        self.unfed, self.unfetched, self.done = later, remaining, self.done | ran
        return results[: len(wanted.tensors)]

    @staticmethod
    def _reused(ran: Mapping[Operation, None], remaining: Mapping[Any, None], fed: set[Any]) -> list[SymbolicTensor]:
        """The outputs of the nodes that run now which later fetches need."""
        kept: dict[SymbolicTensor, None] = {}
        seen, unvisited = set(), list(remaining)
        while unvisited:
            element = unvisited.pop()
            if element in seen or element in fed:
                continue
            seen.add(element)
            if isinstance(element, Operation):
                if element not in ran:
                    unvisited += [*element.inputs, *element.control_inputs]
            elif element.op not in ran:
                unvisited.append(element.op)
            elif not element.dtype.is_ref and element.op.type != "Const":
                kept[element] = None
        return list(kept)
