"""Ops that the members of a group, such as the components of a parallel device, run together.

Every member runs the same collectives in the same order, which their being stateful keeps. Outside of any group, a
member is alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.elementwise import same_shape
from rillet._src.core.errors import invalid
from rillet._src.core.op import Op, kernel
from rillet._src.core.scoped import setting
from rillet._src.core.specs import UNKNOWN, Array, Shape, Spec, normalize_axis
from rillet._src.core.tensor import Tensor
from rillet._src.ops import casting, creation, gathering, logic, reductions, shaping

_REDUCTIONS = {"sum": np.add, "mean": np.add, "product": np.multiply, "max": np.maximum, "min": np.minimum}


class Communicator:
    """One member's link to its group. A subclass sets `rank` and `size`, and overrides at least `exchange`."""

    rank, size = 0, 1

    def exchange(self, array: Array, purpose: str) -> Sequence[Array]:
        """What each member has passed, in order of rank, once all have. They must agree on the `purpose`."""
        return [array]

    def all_reduce(self, array: Array, reduction: str) -> Array:
        """Combines in order of rank, so that every member gets the same bits."""
        arrays = self.exchange(array, f"all_reduce by {reduction} of {array.dtype}{list(array.shape)}")
        return combined(arrays, reduction)


def combined(arrays: Sequence[Array], reduction: str) -> Array:
    first, combine = arrays[0], _REDUCTIONS[reduction]
    total = np.empty(first.shape, np.float32 if dtypes.of_numpy(first.dtype) in dtypes.HALVES else first.dtype)
    if len(arrays) == 1:
        total[...] = first
    for position, other in enumerate(arrays[1:]):
        combine(total if position else first, other, out=total, dtype=total.dtype)
    return total / len(arrays) if reduction == "mean" else total


_communicator: ContextVar[Communicator] = ContextVar("communicator", default=Communicator())  # noqa: B039


def is_collective(op: Op) -> bool:
    return op.name.startswith("_Collective")


def communicator() -> Communicator:
    """The one that collectives go through here."""
    return _communicator.get()


def communicating(communicator: Communicator) -> AbstractContextManager[None]:
    """The collectives that run in this block go through `communicator`."""
    return setting(_communicator, communicator)


@kernel("_CollectiveRank", "-> int32", shape=lambda: (), stateful=True, differentiable=False)
def member_id() -> int:
    """The position in its group of the member that runs this."""
    return _communicator.get().rank


@kernel("_CollectiveSize", "-> int32", shape=lambda: (), stateful=True, differentiable=False)
def group_size() -> int:
    """How many members the group has."""
    return _communicator.get().size


@kernel("_CollectiveReduce", "T -> T", shape=same_shape, stateful=True, T=dtypes.NUMBERS, reduction=tuple(_REDUCTIONS))
def _reduce(input: Array, *, reduction: str) -> Array:
    return _communicator.get().all_reduce(input, reduction)


@_reduce.gradient
def _reduce_gradient(grad: Tensor, output: Tensor, input: Tensor, *, reduction: str) -> Tensor:
    if reduction in ("sum", "mean"):
        return all_reduce(grad, reduction)
    total = all_reduce(grad)
    if reduction == "product":
        values = _stack(input)  # The product of the others, since dividing by its own fails at zero.
        own = logic.equal(creation.range(group_size()), member_id())
        own = shaping.reshape(own, [-1] + [1] * len(input.shape))
        return total * casting.conj(reductions.reduce_prod(logic.select(own, creation.ones_like(values), values), 0))
    chosen = casting.cast(logic.equal(input, output), grad.dtype)
    return total * chosen / all_reduce(chosen)


def all_reduce(value: Any, reduction: str = "sum") -> Tensor:
    """The `sum`, `mean`, `product`, `max` or `min` of the members' values, for every member."""
    value = convert_to_tensor(value)
    if reduction == "mean" and value.dtype not in dtypes.INEXACT:
        raise TypeError(f"A mean needs floating or complex numbers, but the value is {value.dtype.name}.")
    return _reduce(value, reduction=reduction)


@kernel("_CollectiveStack", "T -> T", shape=lambda input: (UNKNOWN, *input.shape), stateful=True)
def _stack(input: Array) -> Array:
    return np.stack(_communicator.get().exchange(input, f"a stack of {input.dtype}{list(input.shape)}"))


@kernel("_CollectiveGather", "T -> output: T, positions: int32", stateful=True)
def _gather(input: Array, *, axis: int) -> tuple[Array, Array]:
    """Also gives where this member's part lies."""
    axis, member = normalize_axis(axis, input.ndim), _communicator.get()
    shape = [None if position == axis else size for position, size in enumerate(input.shape)]
    parts = member.exchange(input, f"all_gather of {input.dtype}{shape}")
    start = sum(part.shape[axis] for part in parts[: member.rank])
    return np.concatenate(parts, axis), np.arange(start, start + input.shape[axis])


@_gather.shape
def _gather_shape(input: Spec, *, axis: int) -> tuple[Shape, Shape]:
    axis = normalize_axis(axis, input.rank)
    return (*input.shape[:axis], UNKNOWN, *input.shape[axis + 1 :]), (input.shape[axis],)


@_gather.gradient
def _gather_gradient(grad: list[Tensor], output: list[Tensor], input: Tensor, *, axis: int) -> Tensor:
    return gathering.gather(all_reduce(grad[0]), output[1], axis=axis)


def all_gather(value: Any, axis: int = 0) -> Tensor:
    """The members' values joined along `axis`, for every member. Only their sizes along that axis may differ."""
    return _gather(value, axis=axis)[0]


@kernel("_CollectiveBroadcast", "T -> T", shape=same_shape, stateful=True)
def _broadcast(input: Array, *, source: int) -> Array:
    member = _communicator.get()
    if not 0 <= source < member.size:
        raise invalid(f"`source` must be in [0, {member.size}), but is {source}.")
    return member.exchange(input, f"broadcast from {source} of {input.dtype}{list(input.shape)}")[source]


@_broadcast.gradient
def _broadcast_gradient(grad: Tensor, output: Tensor, input: Tensor, *, source: int) -> Tensor:
    return logic.select(logic.equal(member_id(), source), all_reduce(grad), creation.zeros_like(grad))


def broadcast(value: Any, source: int = 0) -> Tensor:
    """The value of member `source`, for every member. The others' values must have the same shape."""
    return _broadcast(value, source=source)
