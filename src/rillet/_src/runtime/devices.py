"""Devices, the tensors that live on them, and the table of their names."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rillet._src.core import dtypes, settings
from rillet._src.core.context import PLAIN, current, runtime, using
from rillet._src.core.errors import AlreadyExistsError, InvalidArgumentError, NotFoundError, UnimplementedError
from rillet._src.core.op import Op
from rillet._src.core.shapes import TensorShape
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array, Spec, dims_of
from rillet._src.core.tensor import CPU, EagerTensor, Tensor
from rillet._src.graph.devices import device_parts, merge_devices

if TYPE_CHECKING:
    from rillet._src.graph.function import Function

LOCAL_TASK = CPU.rpartition("/")[0]


class Device:
    """Where ops run. A subclass gives `execute`, `copy_in` and `copy_out`, and holds values in `DeviceTensor`s.

    These methods run outside of any device scope, tape or executor, so they can use ordinary ops on ordinary tensors.
    """

    takes_unplaced_ops = True  # Whether an op outside of any device scope may follow its input here.
    is_remote = False  # Whether it is another task's. Ops then follow only their resources here.

    def __init__(self, name: str) -> None:
        parts = device_parts(name)
        if len(parts) != 5:
            raise InvalidArgumentError.of(f"A device needs a full name, such as {CPU!r}, but got {name!r}.")
        self.name = merge_devices("", name)

    def execute(self, op: Op, inputs: Sequence[Tensor], attrs: Attrs) -> Sequence[Tensor]:
        """Runs an op. Its flat inputs are passed as they are, on whichever device."""
        raise UnimplementedError.of(f"{self.name} cannot run {op.name}.")

    def call(self, function: Function, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Runs a traced function. Unless this is overridden, the call is one more op."""
        op, attrs = function.call_op()
        return self.execute(op, inputs, attrs)

    def call_whole(self, function: Function, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Runs all of a function here, whichever tasks its nodes name."""
        return self.call(function, inputs)

    def copy_in(self, tensor: Tensor) -> Tensor:
        """This device's tensor for an ordinary one."""
        raise UnimplementedError.of(f"A tensor cannot be copied to {self.name}.")

    def copy_out(self, tensor: Any) -> Tensor:
        """An ordinary tensor for one of this device's."""
        raise UnimplementedError.of(f"A tensor cannot be copied off {self.name}.")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class DeviceTensor(EagerTensor):
    """A tensor that only its device can read. `payload` is that device's own record of the value."""

    on_host = False
    contents: Spec | None = None  # What a resource holds.

    def __init__(self, home: Device, payload: Any, dtype: Any, shape: Any) -> None:
        self.home, self.payload = home, payload
        self.dtype, self._shape = dtypes.as_dtype(dtype), TensorShape(shape)

    @property
    def array(self) -> Array:  # type: ignore[override]
        token = current.set(PLAIN)  # Unlike `using`, this does not wait for later ops, which may have failed.
        try:
            return self.home.copy_out(self).array  # type: ignore[attr-defined]
        finally:
            current.reset(token)

    @property
    def spec(self) -> Spec:
        return _DeviceSpec(self)

    @property
    def shape(self) -> TensorShape:
        return self._shape

    @property
    def device(self) -> str:
        return self.home.name

    def known_value(self) -> Array | None:
        """The value, for a rule that must know an input such as an axis."""
        return self.array if self.dtype.is_integer else None

    def _summary(self) -> str:
        return f"<on {self.device}>"

    def __str__(self) -> str:
        return f"tf.Tensor({self._summary()}, shape={self._shape}, dtype={self.dtype.name})"

    def __repr__(self) -> str:
        return f"<tf.Tensor: shape={self._shape}, dtype={self.dtype.name}, value={self._summary()}>"

    def __format__(self, format_spec: str) -> str:
        return super().__format__(format_spec) if format_spec else str(self)


class _DeviceSpec(Spec):
    __slots__ = ("tensor",)

    def __init__(self, tensor: DeviceTensor) -> None:
        super().__init__(tensor.dtype, dims_of(tensor._shape), tensor.contents)
        self.tensor = tensor

    def value(self) -> Array | None:
        return self.tensor.known_value()


class _CpuTensor(EagerTensor):
    """A tensor of a logical CPU other than the first."""

    __slots__ = ("home",)

    def __init__(self, array: Array, dtype: dtypes.DType, home: Cpu) -> None:
        self.array, self.dtype, self.home = array, dtype, home

    @property
    def device(self) -> str:
        return self.home.name


class Cpu(Device):
    """A logical CPU. All of them share the host's memory and cores, so a copy between them is free."""

    def tensor(self, array: Array, dtype: dtypes.DType) -> EagerTensor:
        return EagerTensor(array, dtype) if self is HOST else _CpuTensor(array, dtype, self)

    def execute(self, op: Op, inputs: Sequence[Any], attrs: Attrs) -> Sequence[Tensor]:
        outputs: Any = runtime().execute(op, [EagerTensor(x.array, x.dtype) for x in inputs], attrs, None)
        return outputs if self is HOST else [_CpuTensor(y.array, y.dtype, self) for y in outputs]

    def call(self, function: Function, inputs: Sequence[Any]) -> Sequence[Tensor]:
        context: Any = current.get().context  # It chooses the engine.
        with using(runtime()):
            arrays = context.call(function, [tensor.array for tensor in inputs])
        return [self.tensor(array, output.dtype.base_dtype) for array, output in zip(arrays, function.outputs)]

    def copy_in(self, tensor: Any) -> Tensor:
        return self.tensor(tensor.array, tensor.dtype)

    def copy_out(self, tensor: Any) -> Tensor:
        return EagerTensor(tensor.array, tensor.dtype)


HOST = Cpu(CPU)
_cpus = [HOST]
_others: weakref.WeakValueDictionary[str, Device] = weakref.WeakValueDictionary()
_kept: dict[str, Device] = {}


def home_of(tensor: Tensor) -> Device:
    return getattr(tensor, "home", HOST)


def all_devices() -> list[Device]:
    """The logical CPUs, then the registered devices."""
    count = settings.logical_cpus or 1
    _cpus.extend(Cpu(f"{LOCAL_TASK}/device:CPU:{index}") for index in range(len(_cpus), count))
    return [*_cpus[:count], *_others.values()]


def register_device(device: Device, keep: bool = True) -> None:
    """Lets `tf.device` name a device: until it is unregistered or, without `keep`, until nothing else holds it."""
    if any(device.name == other.name for other in all_devices()):
        raise AlreadyExistsError.of(f"There is a device named {device.name!r} already.")
    _others[device.name] = device
    if keep:
        _kept[device.name] = device


def unregister_device(device: Device) -> None:
    """Frees a device's name. Its tensors stay usable."""
    if _others.get(device.name) is not device:
        raise NotFoundError.of(f"{device!r} is not registered.")
    del _others[device.name]
    _kept.pop(device.name, None)


class NoSuchDeviceError(InvalidArgumentError, RuntimeError):
    """TensorFlow raises the first of these classes from an op, and the second from a constant."""


def find_device(name: str, soft: bool = False) -> Device:
    """The first device that has the parts of `name`. With `soft`, any device of the same task will do."""
    wanted, devices = device_parts(name), all_devices()
    same_task = {key: value for key, value in wanted.items() if key not in ("type", "index")}
    for parts in [wanted, same_task] if soft else [wanted]:
        for device in devices:
            if parts.items() <= device_parts(device.name).items():
                return device
    raise NoSuchDeviceError.of(f"There is no device {name!r}. The devices are: {', '.join(d.name for d in devices)}.")
