"""Functions and classes that only TensorFlow's clients use, made of rillet's own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes, settings
from rillet._src.core.context import executing_eagerly
from rillet._src.core.conversion import convert_to_tensor, is_tensor
from rillet._src.core.errors import NotFoundError
from rillet._src.core.tensor import Tensor
from rillet._src.graph.control_flow import cond
from rillet._src.graph.devices import DeviceSpec
from rillet._src.ops import (
    arithmetic,
    basic,
    casting,
    creation,
    debugging,
    gathering,
    joining,
    logic,
    products,
    searching,
    shaping,
)
from rillet._src.ops.ragged_tensor import segment_ids_to_row_splits
from rillet._src.ops.sparse_tensor import SparseTensor
from rillet._src.runtime.hardware import LogicalDevice, list_logical_devices
from rillet._src.runtime.placement import placed


class TensorLike:
    """A client's class derives from this so that `is_tensor` holds for its objects."""

    is_tensor_like = True


def smart_cond(pred: Any, true_fn: Any = None, false_fn: Any = None, name: str | None = None) -> Any:
    """Like `cond`, but it traces only one branch if `pred` is known."""
    known = basic.get_static_value(pred) if isinstance(pred, Tensor) else None if is_tensor(pred) else pred
    if known is None:
        return cond(pred, true_fn, false_fn, name)
    return true_fn() if known else false_fn()


def dynamic_update_slice(input: Any, update: Any, indices: Any, name: str | None = None) -> Tensor:
    """`input` with `update` in the place that starts at `indices`, or else at the nearest place where it fits."""
    input = convert_to_tensor(input)
    update = convert_to_tensor(update, input.dtype)
    room = shaping.shape(input) - shaping.shape(update)
    starts = (
        joining.stack([casting.cast(index, dtypes.int32) for index in indices])
        if type(indices) in (list, tuple)
        else indices
    )
    before = arithmetic.minimum(arithmetic.maximum(casting.cast(starts, dtypes.int32), 0), room)
    paddings = joining.stack([before, room - before], 1)
    covered = joining.pad(creation.ones_like(update, dtypes.bool_), paddings)
    result = logic.select(covered, joining.pad(update, paddings), input)
    result.set_shape(input.shape)
    return result


def finfo(dtype: Any) -> Any:
    return np.finfo(dtypes.as_dtype(dtype).numpy)


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Tensor:
    """At each position, the choice of the first condition that holds."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(f"There must be a choice for each condition, but got {len(choicelist)} for {len(condlist)}.")
    choices = list(map(convert_to_tensor, choicelist))
    dtype = dtypes.as_dtype(np.result_type(*[choice.dtype.numpy for choice in choices]))
    result = casting.cast(default, dtype)
    for condition, choice in reversed(list(zip(condlist, choices))):
        result = logic.select(casting.cast(condition, dtypes.bool_), casting.cast(choice, dtype), result)
    return result


class RowPartition:
    """Where the rows of a ragged tensor start."""

    def __init__(self, row_splits: Tensor) -> None:
        self._row_splits = row_splits

    @classmethod
    def from_value_rowids(cls, value_rowids: Any, nrows: Any = None) -> RowPartition:
        return cls(segment_ids_to_row_splits(value_rowids, nrows))

    def row_splits(self) -> Tensor:
        return self._row_splits


def sparse_product(a: SparseTensor, b: SparseTensor, type: Any) -> SparseTensor:
    """The product of sparse matrices, which is computed densely. It has an entry wherever two entries meet."""

    def dense(matrix: SparseTensor, values: Tensor) -> Tensor:
        return gathering.scatter_nd(matrix.indices, values, matrix.dense_shape)

    product = products.matmul(dense(a, a.values), dense(b, b.values))
    in_a, in_b = [dense(x, creation.ones_like(x.values, dtypes.float32)) for x in (a, b)]
    indices = searching.where(products.matmul(in_a, in_b) > 0)
    return SparseTensor(indices, gathering.gather_nd(product, indices), shaping.shape(product, dtypes.int64))


def unused_cudnn_rnn(input: Any, input_h: Any, input_c: Any, params: Any, **attrs: Any) -> list[Tensor]:
    """Sonnet traces this op for a GPU, beside what it runs. As on TensorFlow's CPU, only running it is an error."""
    if executing_eagerly():
        cudnn_rnn()
    debugging.assert_op(False, ["rillet has no cuDNN ops."])
    output = creation.zeros([*shaping.sizes(input)[:2], shaping.sizes(input_h)[-1]], input.dtype)
    return [output, input_h, input_c, params[:0]]


def list_local_devices(session_config: Any = None) -> list[LogicalDevice]:
    """Scripts print these, or look for a GPU among their `name` and `device_type`."""
    return [device for device in list_logical_devices() if "/job:" not in device.name]


class EagerContext:
    """What clients ask of TensorFlow's context object."""

    executing_eagerly = staticmethod(executing_eagerly)

    @property
    def device_spec(self) -> DeviceSpec:
        device = placed().device
        return DeviceSpec.from_string(device.name if device else "")

    def clear_kernel_cache(self) -> None:
        """Eager kernels keep no state."""


def reset_context() -> None:
    """Test suites call this before and after they split the CPU into logical devices."""
    settings.logical_cpus = 0


def cudnn_rnn(*args: Any, **kwargs: Any) -> None:
    """Where there is a GPU, Keras tries this op, and takes this error as the sign to use its own loop."""
    raise NotFoundError.of("rillet has no cuDNN ops. It compiles a recurrent layer's own loop instead.")
