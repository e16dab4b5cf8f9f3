"""Jacobians, as one backward pass for each element of the target. The passes run together where they can."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rillet._src.autodiff.backward import Gradients
from rillet._src.autodiff.batching import map_rows
from rillet._src.autodiff.values import dense, gradient_spec, value_of
from rillet._src.core.context import executing_eagerly
from rillet._src.core.specs import Spec
from rillet._src.core.tensor import Tensor
from rillet._src.graph.function import Function, trace
from rillet._src.ops import basic, casting, creation, joining, logic, reductions, shaping

_MOST_SEPARATE_PASSES = 4
_LARGEST_VECTORIZED = 1 << 25  # Elements in one intermediate result, over all passes.


def _is_small(one_pass: Function, count: Tensor) -> bool:
    """Whether all passes fit in memory at once. Unknown sizes are taken to be small."""
    tensors = [tensor for node in one_pass.nodes if node.type != "Placeholder" for tensor in node.outputs]
    largest = max((tensor.shape.num_elements() or 1 for tensor in tensors), default=1)
    return largest * int(basic.get_static_value(count) or 1) <= _LARGEST_VECTORIZED


def jacobians(
    pull_back: Callable[[Tensor], Gradients], target: Tensor, sources: Sequence[Tensor], batched: bool, may_trace: bool
) -> list[Tensor | None]:
    """For each source, the gradient of every element of `target`. With `batched`, every row is seeded at once."""
    sizes = shaping.shape(target)
    element_sizes = sizes[1:] if batched else sizes
    count: Any = reductions.reduce_prod(element_sizes)
    connected: list[bool] = []

    def gradients(index: Any) -> list[Tensor]:
        chosen = shaping.reshape(logic.equal(creation.range(count), index), element_sizes)
        found = pull_back(shaping.broadcast_to(casting.cast(chosen, target.dtype), sizes))
        connected[:] = [grad is not None for grad in found]
        return [dense(grad) for grad in found if grad is not None]

    if not executing_eagerly() or (may_trace and int(count) > _MOST_SEPARATE_PASSES):
        one_pass = trace(gradients, [Spec(count.dtype, ())], "jacobian")
        stacks = map_rows(one_pass, [creation.range(count)], count, vectorize=may_trace and _is_small(one_pass, count))
    else:
        passes = [gradients(index) for index in range(max(int(count), 1))]
        stacks = [joining.stack(column)[: int(count)] for column in zip(*passes)]
    remaining = iter(stacks)
    return [_arranged(next(remaining), target, x, batched) if has else None for x, has in zip(sources, connected)]


def result_sizes(target: Tensor, source: Tensor, batched: bool) -> Tensor:
    return joining.concat([shaping.shape(target), shaping.shape(value_of(source))[int(batched) :]], 0)


def _arranged(stacked: Tensor, target: Tensor, source: Tensor, batched: bool) -> Tensor:
    if batched:
        stacked = shaping.transpose(stacked, joining.concat([[1, 0], creation.range(2, shaping.rank(stacked))], 0))
    result = shaping.reshape(stacked, result_sizes(target, source, batched))
    result.set_shape(target.shape + gradient_spec(source.spec).static_shape[int(batched) :])
    return result
