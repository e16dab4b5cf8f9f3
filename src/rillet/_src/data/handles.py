"""The ops through which datasets and iterators enter graphs, and the objects that their tensors hold."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.attributes import DTypes, Shapes
from rillet._src.core.context import PLAIN, current
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.errors import FailedPreconditionError, OutOfRangeError, invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import Array
from rillet._src.core.tensor import EagerTensor, Tensor, boxed
from rillet._src.data import state
from rillet._src.data.blocks import Block, Element
from rillet._src.data.calls import Call, Traced
from rillet._src.data.recording import NoKeyError, Recording, key_of
from rillet._src.data.repeats import fixed_plan
from rillet._src.data.stream import Plan, Stream
from rillet._src.ops import resources, streams
from rillet._src.ops.variants import OptionalValue

_QUICK = 2e-3  # Seconds. While reads take less, each asks for more elements than the last.
_AHEAD = 1024
_TENSOR: Any = ...  # Unlike a new object, it is the same on a worker.
_EFFECT: dict[str, Any] = {"stateful": True, "differentiable": False}


class Tensors(list[Tensor]):
    """An argument of a stream that it gets as a list of arrays."""


class Recipe:
    """Makes a plan from the values of its tensors. A tensor among the arguments becomes a Python value."""

    def __init__(self, kind: type[Stream], count: int, arguments: Sequence[Any]) -> None:
        # Without the tensors. Their graph holds this in an array, and Python cannot collect a cycle through one.
        self.arguments = [Tensors([_TENSOR] * len(x)) if isinstance(x, Tensors) else x for x in arguments]
        self.arguments = [_TENSOR if isinstance(x, Tensor) else x for x in self.arguments]
        self.kind, self.count = kind, count
        self.pure = all(getattr(part, "pure", True) for part in (kind, *arguments))

    def plan(self, arrays: Sequence[Array]) -> Plan:
        remaining = iter(arrays)

        def value(argument: Any) -> Any:
            if isinstance(argument, Tensors):
                return [next(remaining) for _ in argument]
            if isinstance(argument, Traced):
                return Call(argument, [next(remaining) for _ in argument.captures])
            return next(remaining).tolist() if argument is _TENSOR else argument

        inputs = [next(remaining).item() for _ in range(self.count)]
        return Plan(self.kind, inputs, list(map(value, self.arguments)))


@kernel("_Dataset", "*T -> handle: variant", shape=lambda parts: (), **_EFFECT)
def _dataset(parts: list[Array]) -> Array:
    return boxed(parts[0].item().plan(parts[1:]))


def make(kind: type[Stream], inputs: Sequence[Tensor], arguments: Sequence[Any]) -> Tensor:
    """The tensor of a new dataset."""
    scope = current.get()
    if scope is PLAIN and (plan := _plan_now(kind, inputs, arguments)):
        return EagerTensor(boxed(plan), dtypes.variant)
    if type(scope.context) is Recording and kind.is_plain and not scope.tapes:
        try:
            return scope.context.step((kind, key_of(inputs), key_of(arguments)), _by_op, kind, inputs, arguments)
        except NoKeyError:
            pass
    return _by_op(kind, inputs, arguments)


def _plan_now(kind: type[Stream], inputs: Sequence[Any], arguments: Sequence[Any]) -> Plan | None:
    """The usual eager cases. Keras makes a dozen datasets for each `fit`, and an op would cost more than they."""
    plans: list[Any] = []
    values, is_fixed = [], kind.is_plain
    for tensor in inputs:
        if type(tensor) is not EagerTensor:
            return None
        plans.append(tensor.array[()])
        is_fixed = is_fixed and plans[-1].is_fixed
    for value in arguments:
        if type(value) is Traced and value.is_shared:
            value = value.call
        elif type(value) is Tensors and {EagerTensor}.issuperset(map(type, value)):
            value, is_fixed = [tensor.array for tensor in value], False  # type: ignore[attr-defined]
        elif type(value) not in (int, dtypes.DType):
            return None
        values.append(value)
    return fixed_plan(kind, len(plans), *plans, *values) if is_fixed else Plan(kind, plans, values)  # type: ignore[arg-type]


def _by_op(kind: type[Stream], inputs: Sequence[Tensor], arguments: Sequence[Any]) -> Tensor:
    recipe = Recipe(kind, len(inputs), arguments)
    tensors = [EagerTensor(boxed(recipe), dtypes.variant), *inputs]
    for argument in arguments:
        if isinstance(argument, Tensor):
            tensors.append(argument)
        elif isinstance(argument, Traced | Tensors):
            tensors += argument.captures if isinstance(argument, Traced) else argument
    if current.get() is PLAIN and all(type(tensor) is EagerTensor for tensor in tensors):
        return EagerTensor(boxed(recipe.plan([x.array for x in tensors[1:]])), dtypes.variant)  # type: ignore[attr-defined]
    return _dataset(tensors)


def scalar(value: Any, name: str, dtype: dtypes.DType = dtypes.int64) -> Any:
    """An argument of a stream: a scalar tensor, or else a Python int."""
    if type(value) is int and dtype is dtypes.int64 and -(2**63) <= value < 2**63:
        return value
    tensor = convert_to_tensor(value, dtype)
    if tensor.shape.rank:
        raise ValueError(f"`{name}` must be a scalar, but has shape {tensor.shape}.")
    return tensor


@kernel("_DatasetCardinality", "variant -> int64", shape=lambda dataset: (), differentiable=False)
def cardinality(dataset: Array) -> int:
    return min(dataset.item().cardinality, 2**63 - 1)


class Cursor:
    """What an iterator's handle holds. It reads ahead only where nobody can tell."""

    pure = False

    def __init__(self, plan: Plan | None = None) -> None:
        self.lock = threading.RLock()
        self.start(plan)

    def start(self, plan: Plan | None) -> None:
        with self.lock:
            self.random_streams: streams.Streams = {}
            # Keras makes iterators that it never reads, so a stream opens late where nobody can tell.
            self._plan = plan
            self._stream = streams.run_with(self.random_streams, plan.open) if plan and not plan.is_plain else None
            self.elements: list[Element] = []  # The next is the last.
            self.ahead = 1

    @property
    def stream(self) -> Stream:
        if self._stream is None:
            if self._plan is None:
                raise FailedPreconditionError.of("The iterator has no dataset yet. Run its initializer first.")
            self._stream = self._plan.open()
        return self._stream

    def next(self) -> Element | None:
        with self.lock:
            if not self.elements:
                token, started = current.set(PLAIN), time.perf_counter()
                try:
                    block = streams.run_with(self.random_streams, self.stream.read, self.ahead)
                finally:
                    current.reset(token)
                if block is None:
                    return None
                self.elements = block.elements()[::-1]
                if self.stream.plan.pure:
                    quick = time.perf_counter() - started < _QUICK
                    self.ahead = min(2 * self.ahead, _AHEAD) if quick else (self.ahead + 1) // 2
            return self.elements.pop()

    def save(self) -> bytes:
        with self.lock:
            self.stream.unread(Block.of(self.elements[::-1]) if self.elements else None)
            self.elements = []
            return state.dump(self.stream)

    def restore(self, data: bytes) -> None:
        with self.lock:
            self._stream, self.elements = state.load(data, self.stream.plan.open()), []


@kernel("_Iterator", "*T -> handle: resource", shape=lambda parts: (), **_EFFECT)
def iterator(parts: list[Array]) -> Array:
    """The parts are the name under which a session keeps it, and the dataset that it starts with, if any."""
    name, *dataset = [part.item() for part in parts]
    return boxed(resources.shared("", name.decode(), lambda: Cursor(*dataset)))


@kernel("_MakeIterator", "variant, resource ->", **_EFFECT)
def start(dataset: Array, iterator: Array) -> None:
    iterator.item().start(dataset.item())


@kernel(
    "_IteratorGetNext", "resource -> components: *output_types",
    shape=lambda iterator, **attrs: attrs["output_shapes"], **_EFFECT,
)  # fmt: skip
def get_next(iterator: Array, *, output_types: DTypes, output_shapes: Shapes) -> Element:
    element = iterator.item().next()
    if element is None:
        raise OutOfRangeError.of("End of sequence")
    return element


@kernel("_IteratorGetNextAsOptional", "resource -> optional: variant", shape=lambda iterator: (), **_EFFECT)
def get_optional(iterator: Array) -> Array:
    return boxed(OptionalValue(iterator.item().next()))


@kernel(
    "_DatasetToSingleElement", "variant -> components: *output_types",
    shape=lambda dataset, **attrs: attrs["output_shapes"], **_EFFECT,
)  # fmt: skip
def single_element(dataset: Array, *, output_types: DTypes, output_shapes: Shapes) -> Element:
    cursor = Cursor(dataset.item())
    element = cursor.next()
    if element is None or cursor.next() is not None:
        raise invalid(f"the dataset must have one element, but has {'none' if element is None else 'more'}.")
    return element


@kernel("_SerializeIterator", "resource -> serialized: string", shape=lambda iterator: (), **_EFFECT)
def save(iterator: Array) -> Array:
    return boxed(iterator.item().save())


@kernel("_DeserializeIterator", "resource, string ->", **_EFFECT)
def restore(iterator: Array, serialized: Array) -> None:
    iterator.item().restore(serialized.item())
