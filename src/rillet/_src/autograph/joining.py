"""Makes one Python value of the two that the branches of a conditional give."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rillet._src.core import dtypes, nest
from rillet._src.core.context import using
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.specs import Spec
from rillet._src.core.tensor import Operand, Tensor
from rillet._src.core.type_specs import CompositeTensor
from rillet._src.graph.function import FuncGraph
from rillet._src.graph.tensor_array import TensorArray, encoded
from rillet._src.ops import creation, lists

UNUSED: Any = object()  # Stands for a value that nothing will read.
Builder = Callable[[Iterator[Tensor]], Any]


def filler(spec: Spec) -> Tensor:
    """Any tensor that fits `spec`."""
    if spec.dtype is dtypes.variant and spec.contents is not None:
        return lists.reserve(encoded(spec.contents.static_shape), 0, spec.contents.dtype)
    if spec.dtype in (dtypes.variant, dtypes.resource):
        raise TypeError(f"it is a {spec.dtype.name}, which needs a value on every path")
    shape = spec.static_shape
    return creation.zeros([] if shape.rank is None else [size or 0 for size in shape], spec.dtype.base_dtype)


def made_in(graph: FuncGraph, leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and getattr(leaf, "graph", None) is graph


def is_same(first: Any, second: Any) -> bool:
    plain = type(first) is type(second) and isinstance(first, int | float | str | bytes)
    return first is second or (plain and repr(first) == repr(second))


def as_tensor(value: Any, like: Any = None) -> Tensor:
    """`value` as a tensor, in the dtype of `like` if it is a Python number that fits."""
    if value is not None:
        try:
            return convert_to_tensor(value, dtype_hint=like.dtype if isinstance(like, Operand) else None)  # type: ignore[attr-defined]
        except (TypeError, ValueError):
            pass
    raise (ValueError if value is None else TypeError)(f"{value!r} cannot be a tensor")


class Junction:
    """Gathers the outputs of two branches."""

    def __init__(self, graphs: Sequence[FuncGraph]) -> None:
        self.graphs = graphs
        self.pairs: list[Sequence[Tensor]] = []

    def join(self, first: Any, second: Any) -> Builder:
        """A function that builds the joined value from the conditional's outputs. If this fails, it adds none."""
        count = len(self.pairs)
        try:
            return self._join(first, second)
        except (TypeError, ValueError):
            del self.pairs[count:]
            raise

    def _join(self, first: Any, second: Any) -> Builder:
        if is_same(first, second):
            return lambda _: first
        if first is UNUSED or second is UNUSED:
            return self._pass_on(second, 1) if first is UNUSED else self._pass_on(first, 0)
        items = [nest.children(value, expand_composites=True) for value in (first, second)]
        if items[0] is None or items[1] is None:
            if isinstance(first, CompositeTensor) or isinstance(second, CompositeTensor):
                raise ValueError(f"it is {first!r} on one path and {second!r} on the other")
            return self._join_leaves(first, second)
        composites = isinstance(first, CompositeTensor) or isinstance(second, CompositeTensor)
        alike = type(first) is type(second) if composites else nest.static_part(first) == nest.static_part(second)
        if not alike or len(items[0]) != len(items[1]):
            raise ValueError(f"it is {first!r} on one path and {second!r} on the other, which are not nested alike")
        builders = [self._join(*pair) for pair in zip(items[0], items[1])]
        like = _common_spec(first, second) if composites else first
        return lambda outputs: nest.rebuild(like, [build(outputs) for build in builders])

    def _join_leaves(self, first: Any, second: Any) -> Builder:
        with using(self.graphs[0]):
            one = as_tensor(first, second)
        with using(self.graphs[1]):
            other = as_tensor(second, one)
        if one.dtype.base_dtype is not other.dtype.base_dtype:
            with using(self.graphs[0]):
                one = as_tensor(first, other)
        if one.dtype.base_dtype is not other.dtype.base_dtype:
            raise TypeError(f"it is {one.dtype.name} on one path and {other.dtype.name} on the other")
        self.pairs.append((self.graphs[0].own(one), self.graphs[1].own(other)))
        return next

    def _pass_on(self, value: Any, side: int) -> Builder:
        leaves = nest.flatten(value, expand_composites=True)
        inner = [made_in(self.graphs[side], leaf) for leaf in leaves]
        if not any(inner):
            return lambda _: value
        with using(self.graphs[1 - side]):
            self.pairs += [(x, filler(x.spec))[:: 1 - 2 * side] for x, is_inner in zip(leaves, inner) if is_inner]

        def build(outputs: Iterator[Tensor]) -> Any:
            passed = [next(outputs) if is_inner else leaf for leaf, is_inner in zip(leaves, inner)]
            return nest.pack_sequence_as(value, passed, expand_composites=True)

        return build


def _common_spec(first: Any, second: Any) -> Any:
    if isinstance(first, TensorArray):  # It learns the shape of its elements in the branch that writes.
        shapes = first.element_shape, second.element_shape
        if shapes[0].is_subtype_of(shapes[1]) or shapes[1].is_subtype_of(shapes[0]):
            return (first if shapes[0].is_subtype_of(shapes[1]) else second)._type_spec
    spec = first._type_spec.most_specific_common_supertype([second._type_spec])
    if spec is None:
        raise TypeError(f"it is {first._type_spec} on one path and {second._type_spec} on the other")
    return spec
