"""Ops that steer TensorFlow's own runtime, and that exports hold. Here each is a call or a constant."""

from __future__ import annotations

from rillet._src.core import dtypes
from rillet._src.core.attributes import DTypes, Strs
from rillet._src.core.context import Body
from rillet._src.core.dtypes import DType
from rillet._src.core.op import composite
from rillet._src.core.shapes import TensorShape
from rillet._src.core.tensor import Tensor
from rillet._src.ops import calls, casting, creation, logic, shaping

_BATCHING = [
    "num_batch_threads", "max_batch_size", "batch_timeout_micros", "max_enqueued_batches", "allowed_batch_sizes",
    "container", "shared_name", "batching_queue", "low_priority_max_batch_size", "low_priority_batch_timeout_micros",
    "low_priority_allowed_batch_sizes", "low_priority_max_enqueued_batches", "mixed_priority_policy",
    "batch_padding_policy", "enable_large_batch_splitting", "enable_batching_task_lazy_cancellation",
    "enable_priority_aware_batch_scheduler", "enable_priority_aware_batch_scheduler_resplit",
    "num_warmup_batch_threads", "per_criticality_batch_timeout_micros",
]  # fmt: skip


@composite("BatchFunction", "*Tin, *Tcaptured -> out_tensors: *Tout", stateful=True, ignores=_BATCHING)
def batch_function(in_tensors: list[Tensor], captured_tensors: list[Tensor], *, f: Body, Tout: DTypes) -> list[Tensor]:
    """TensorFlow joins concurrent calls into one batch. Here each runs on its own."""
    return calls.stateful_call([*in_tensors, *captured_tensors], Tout=Tout, f=f)


@composite("DeviceIndex", "-> index: int32", differentiable=False)
def device_index(*, device_names: Strs) -> int:
    """The position of the CPU, or else the one past the end."""
    return [*device_names, "CPU"].index("CPU")


@composite("FakeParam", "-> dtype", differentiable=False)
def fake_param(*, dtype: DType, shape: TensorShape) -> Tensor:
    """What a branch gives for a value that only the other branch computes."""
    return creation.zeros([size or 0 for size in shape.sizes or ()], dtype)


@composite("ToBool", "T -> bool", differentiable=False)
def to_bool(input: Tensor) -> Tensor:
    """A scalar is true unless zero or empty, and any other tensor is true unless it has no elements."""
    if len(input.shape):
        return shaping.size(input) > 0
    return logic.not_equal(input, b"") if input.dtype is dtypes.string else casting.cast(input, dtypes.bool_)
