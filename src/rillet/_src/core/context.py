"""The current context, and `execute`: the one point that every op passes through."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from rillet._src.core.dtypes import DType
from rillet._src.core.specs import Array, Spec
from rillet._src.core.tensor import EagerTensor, Tensor

if TYPE_CHECKING:
    from rillet._src.core.op import Op
    from rillet._src.core.signature import Attrs

Function = TypeVar("Function", bound=Callable[..., Any])


class Body(Protocol):
    """A function that an op holds as an attribute, such as a loop's body. `graph.Function` is the one kind."""

    name: str

    @property
    def inputs(self) -> Sequence[Tensor]: ...

    @property
    def outputs(self) -> Sequence[Tensor]: ...

    @property
    def captures(self) -> Sequence[Tensor]: ...

    @property
    def stateful(self) -> bool: ...


class Recorder(Protocol):
    """A gradient tape, as dispatch sees it."""

    def record(self, op: Op, inputs: Sequence[Tensor], attrs: Attrs, outputs: Sequence[Tensor]) -> None: ...


class Context:
    """Gives ops their meaning: computes them, or adds them to a graph."""

    eager = False
    immediate = False  # Eager, here and now: with no device scope or executor that an op must go through.
    executor: Any = None  # The asynchronous one that it hands its ops to.

    def execute(self, op: Op, inputs: Sequence[Tensor], attrs: Attrs, name: str | None) -> list[Tensor]:
        raise NotImplementedError

    def constant(self, array: Array, dtype: DType, name: str | None = None) -> Tensor:
        return EagerTensor(array, dtype)

    def last_effect(self) -> Any:
        """What a call of an op with no outputs returns: in a graph, its node."""
        return None


class Runtime(Context):
    """The eager context. Through it, early packages reach the tracer and the compiler."""

    eager = immediate = True

    def trace(self, function: Callable[..., Sequence[Tensor]], specs: Sequence[Spec], name: str) -> Body:
        """Traces a function of flat tensors. Outer tensors that it uses become its last inputs."""
        raise NotImplementedError

    def call(self, body: Body, arrays: Sequence[Array]) -> list[Array]:
        """Runs a traced function, compiled."""
        raise NotImplementedError

    def quickened(self, operator: str, method: Callable[..., Any]) -> Any:
        """A quicker method for one of Python's operators, if there is one, or else `method`."""
        raise NotImplementedError

    def device_scope(self, name: str | None) -> AbstractContextManager[None]:
        """Places the eager ops of a block."""
        raise NotImplementedError


class Scope:
    """The context and the tapes in force. Never changed: entering a tape or a trace makes a new one."""

    __slots__ = ("caller", "context", "direct", "tapes")

    def __init__(self, context: Any, tapes: tuple[Recorder, ...] = ()) -> None:
        self.context: Context = context
        self.tapes = tapes
        self.caller: Callable[..., Any] | None = None  # Takes an op's calls before their arguments are converted.
        self.direct = context is None or context is PLAIN.context  # A fast path may compute an op, if it records it.


# Eager, with no tape: the case that every fast path takes, by comparing `current.get() is PLAIN`.
PLAIN = Scope(None)
current: ContextVar[Scope] = ContextVar("scope", default=PLAIN)


def one_call(function: Function) -> Function:
    """Shows a scope's `caller` this function in place of its ops. Its arguments must fix its ops and its result."""

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        caller = current.get().caller
        return function(*args, **keywords) if caller is None else caller(function, args, keywords)

    return call  # type: ignore[return-value]


def runtime() -> Runtime:
    return PLAIN.context  # type: ignore[return-value]


def scope_of(context: Context, tapes: tuple[Recorder, ...] = ()) -> Scope:
    return PLAIN if context is PLAIN.context and not tapes else Scope(context, tapes)


@contextmanager
def using(context: Context, tapes: tuple[Recorder, ...] = ()) -> Iterator[None]:
    old = current.get().context
    if old.executor is not None and context.eager and context is not old:
        old.executor.wait()  # What runs past the executor, such as saving, must see its effects.
    token = current.set(scope_of(context, tapes))
    try:
        yield
    finally:
        current.reset(token)


def executing_eagerly() -> bool:
    """Whether ops are computed at once, rather than added to a graph."""
    return current.get().context.eager


def execute(op: Op, inputs: Sequence[Tensor], attrs: Attrs, name: str | None = None) -> list[Tensor]:
    scope = current.get()
    if not scope.tapes:
        return scope.context.execute(op, inputs, attrs, name)
    if op.composite and op.gradient_rule is None and op.differentiable and scope.context.eager:
        return op.expand(inputs, attrs)  # The tapes record its parts.
    outputs = scope.context.execute(op, inputs, attrs, name)
    for tape in scope.tapes:
        tape.record(op, inputs, attrs, outputs)
    return outputs
