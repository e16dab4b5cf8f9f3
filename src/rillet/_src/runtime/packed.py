"""Packed variables: one handle that stands for a variable on each of several tasks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.errors import invalid
from rillet._src.core.tensor import Tensor
from rillet._src.ops.variable import Variable
from rillet._src.runtime.devices import HOST, LOCAL_TASK, Device, DeviceTensor, home_of


class _Composite(Device):
    is_remote = True

    def copy_out(self, tensor: Any) -> Tensor:
        raise invalid("A packed variable's handle has no value of its own.")


COMPOSITE = _Composite(f"{LOCAL_TASK}/device:COMPOSITE:0")


def task_of(device: Device) -> Device:
    """The device that stands for all those in the same process."""
    return device if device.is_remote else HOST


def part_for(tensor: Any, device: Device) -> Tensor:
    """The tensor itself or, for a packed handle, its part on the task of `device`."""
    if home_of(tensor) is not COMPOSITE:
        return tensor
    for part in tensor.payload:
        if part.device.rpartition("/")[0] == device.name.rpartition("/")[0]:
            return part
    places = ", ".join(part.device for part in tensor.payload)
    raise invalid(f"A packed variable is used on {device.name}, but has parts only on {places}.")


def pack_variables(variables: Sequence[Variable]) -> Variable:
    """A variable on `COMPOSITE:0`. An op that uses it gets the one of `variables` that is on its own task."""
    if not variables or not all(isinstance(variable, Variable) for variable in variables):
        raise TypeError(f"One or more variables are required, but got {variables!r}.")
    first, handles = variables[0], tuple(variable.handle for variable in variables)
    if any(variable.dtype is not first.dtype or variable.shape != first.shape for variable in variables):
        found = ", ".join(f"{variable.dtype.name}{variable.shape}" for variable in variables)
        raise invalid(f"Variables that are packed must have one dtype and shape, but have {found}.")
    tasks = {task_of(home_of(handle)) for handle in handles}
    if len(tasks) < len(handles) or COMPOSITE in tasks:
        raise invalid(
            f"Variables that are packed must be on different tasks, but are on {[x.device for x in handles]}."
        )
    handle: Any = DeviceTensor(COMPOSITE, handles, dtypes.resource, ())
    handle.contents, handle.name = handles[0].spec.contents, first.name
    return Variable.of_handle(handle, first.trainable)
