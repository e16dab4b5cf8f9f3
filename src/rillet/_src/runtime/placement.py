"""Chooses the device of each eager op, and the context that takes over where there is a choice."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, Self

from rillet._src.core import cancellation, dtypes, settings
from rillet._src.core.context import Runtime, current, runtime, scope_of, using
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import InternalError, invalid
from rillet._src.core.logs import get_logger
from rillet._src.core.op import Op
from rillet._src.core.shapes import TensorShape
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array, Spec, dims_of
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.graph.devices import merge_devices
from rillet._src.ops import basic, calls, variables
from rillet._src.runtime.devices import HOST, Cpu, Device, DeviceTensor, all_devices, find_device, home_of
from rillet._src.runtime.eager import EagerContext
from rillet._src.runtime.packed import part_for
from rillet._src.runtime.pending import pending_outputs, settled

_POLICIES = ("silent", "silent_for_int32", "warn", "explicit")
_policy = ContextVar("policy", default="silent")
remote_executor: ContextVar[Any] = ContextVar("remote_executor", default=None)  # That of an `async_scope`.


def set_device_policy(device_policy: str | None) -> None:
    """Says what an op in this thread does with an input that is on another CPU than its own.

    `silent` (or `None`) copies it, `warn` also logs that, `explicit` fails, and `silent_for_int32` copies only int32.
    """
    if device_policy is not None and device_policy not in _POLICIES:
        raise ValueError(f"The device policy must be one of {', '.join(_POLICIES)}, but is {device_policy!r}.")
    _policy.set(device_policy or "silent")


def get_device_policy() -> str:
    return _policy.get()


def _apply_policy(op: Op, inputs: Sequence[Tensor], device: Device) -> None:
    policy = _policy.get()
    if policy == "silent" or op in (basic.identity_op, basic.identity_n):
        return
    for position, tensor in enumerate(inputs):
        is_spared = tensor.dtype is dtypes.resource or (policy == "silent_for_int32" and tensor.dtype is dtypes.int32)
        if home_of(tensor) is not device and not is_spared:
            problem = f"{op.name} runs on {device.name}, but its input {position} is on {tensor.device}"
            if policy != "warn":
                raise invalid(f"{problem}. Copy it with `identity`, or change the device policy from {policy!r}.")
            get_logger().warning("%s, so it is copied.", problem)


def _is_cpu(device: Device) -> bool:
    return isinstance(device, Cpu) or device.is_remote


def _choose(op: Op, inputs: Sequence[Tensor], asked: Device | None) -> Device:
    if asked is None:
        custom = list(dict.fromkeys(home for home in map(home_of, inputs) if not _is_cpu(home)))
        if len(custom) > 1:
            raise invalid(f"{op.name} has inputs on {custom[0].name} and on {custom[1].name}. Choose with `device`.")
        if custom and not custom[0].takes_unplaced_ops:
            raise InternalError.of(f"{op.name} has an input on {custom[0].name}, so it must run in that one's scope.")
        asked = custom[0] if custom else HOST
    if _is_cpu(asked) and not op.holds_objects:  # An op goes to its resource.
        homes = (home_of(part_for(x, asked)) for x in inputs if x.dtype is dtypes.resource)
        return next(filter(_is_cpu, homes), asked)
    return asked


def execute_on(device: Device, op: Op, inputs: Sequence[Tensor], attrs: Attrs) -> list[Tensor]:
    if op is calls.stateful_call or op is calls.stateless_call:
        if isinstance(device, Cpu) and (settings.has_workers or any(home_of(x).is_remote for x in inputs)):
            from rillet._src.runtime import spanning

            outputs = spanning.call(attrs["f"], inputs, device)
        else:
            outputs = device.call(attrs["f"], inputs)
    else:
        outputs = device.execute(op, [part_for(x, device) for x in inputs] if _is_cpu(device) else inputs, attrs)
    return _checked(device, op, outputs, attrs)


def _checked(device: Device, op: Op, outputs: Sequence[Tensor], attrs: Attrs) -> list[Tensor]:
    if tuple([getattr(output, "dtype", None) for output in outputs]) != attrs.output_dtypes:
        wanted = [dtype.name for dtype in attrs.output_dtypes]
        raise InternalError.of(f"{op.name} has the outputs {wanted}, but {device.name} gave {outputs!r}.")
    return list(outputs)


def place(base: Runtime, asked: Device | None, op: Op, inputs: Sequence[Tensor], attrs: Attrs) -> list[Tensor]:
    """Runs an op on the device that is asked for or, with none, on the one that its inputs suggest."""
    _check_computed(inputs)
    if (executor := remote_executor.get()) is not None:
        if asked is not None and asked.is_remote:
            outputs = executor.submit(partial(_place_now, base, asked, op, tuple(inputs), attrs))
            return pending_outputs(outputs, op, inputs, attrs)
        if op.stateful:  # It may use a resource that a queued op changes.
            executor.wait()
    inputs = list(map(settled, inputs))
    device = _choose(op, inputs, asked)
    if _is_cpu(device):
        _apply_policy(op, inputs, device)
    token = current.set(scope_of(base))
    try:
        return execute_on(device, op, inputs, attrs)
    finally:
        current.reset(token)


def _place_now(*arguments: Any) -> list[Tensor]:
    """For an executor's thread, which has its own copy of the context variables."""
    remote_executor.set(None)
    return place(*arguments)


def _check_computed(inputs: Sequence[Tensor]) -> None:
    for tensor in inputs:
        if not isinstance(tensor, EagerTensor):
            raise TypeError(
                f"{tensor!r} belongs to a graph, so it cannot be used outside of it. "
                "A thread that adds ops to a graph needs `with graph.as_default()`."
            )


def copy_to_device(tensor: Any, device: Device | str) -> Tensor:
    """The same value on another device. No op runs, so tapes do not see it."""
    target = find_device(device) if isinstance(device, str) else device
    with using(runtime()):
        tensor = settled(convert_to_tensor(tensor))
        return tensor if home_of(tensor) is target else target.copy_in(home_of(tensor).copy_out(tensor))


@dataclasses.dataclass(frozen=True, eq=False)
class Placed(EagerContext):
    """The eager context under a device scope, an asynchronous executor or a cancellation manager."""

    base: Runtime  # The context without those.
    request: str = ""  # What the device scopes name, with which an inner one merges.
    device: Device | None = None
    executor: Any = None
    cancellable: bool = False

    immediate = False

    def execute(self, op: Op, inputs: Sequence[Tensor], attrs: Attrs, name: str | None) -> list[Tensor]:
        cancellation.check()
        if self.executor is None:
            return place(self.base, self.device, op, inputs, attrs)
        _check_computed(inputs)
        outputs = self.executor.submit(partial(_place_now, self.base, self.device, op, tuple(inputs), attrs))
        return pending_outputs(outputs, op, inputs, attrs)

    def constant(self, array: Array, dtype: DType, name: str | None = None) -> Tensor:
        device = self.device or HOST
        if isinstance(device, Cpu):
            return device.tensor(array, dtype)
        attrs = basic.const.signature.bind((), {"value": EagerTensor(array, dtype), "dtype": dtype})
        return place(self.base, device, basic.const, (), attrs)[0]

    def new_variable(self, value: Tensor, shape: TensorShape, name: str) -> Tensor:
        handle: Any = settled(variables.var_handle(dtype=value.dtype, shape=shape))
        if isinstance(handle, DeviceTensor):
            handle.contents = Spec(value.dtype, dims_of(shape))
            handle.name = f"{name}:0"  # type: ignore[attr-defined]
        else:
            handle.array[()].name = name
        variables.assign(handle, value)
        return handle


def placed() -> Placed:
    """The settings in force. A graph has none."""
    context: Any = current.get().context
    return context if isinstance(context, Placed) else Placed(context if context.eager else runtime())


def configure(**changes: Any) -> None:
    """Changes fields of `Placed` for this thread, and goes back to the fast paths if none is set any more."""
    scope, new = current.get(), dataclasses.replace(placed(), **changes)
    if scope.context.eager:
        current.set(scope_of(new if new.device or new.executor or new.cancellable else new.base, scope.tapes))


@contextmanager
def configured(**changes: Any) -> Iterator[None]:
    """Restores only these fields, so that other changes inside the block outlast it."""
    old = placed()
    configure(**changes)
    try:
        yield
    finally:
        configure(**{key: getattr(old, key) for key in changes})


def device_scope(name: str | None) -> AbstractContextManager[None]:
    """The eager form of `device`."""
    if not name:
        return configured(request="", device=None) if name is None else nullcontext()
    request = merge_devices(placed().request, name)
    device = find_device(request, settings.soft_placement)
    if all_devices() == [HOST] and placed().device is None:
        return nullcontext()  # With nothing to choose from, the fast paths stay open.
    return configured(request=request, device=device)


_entered: ContextVar[tuple[AbstractContextManager[Any], ...]] = ContextVar("entered", default=())


class Scoped:
    """Makes an object a context manager that any thread may enter any number of times."""

    def _scope(self) -> AbstractContextManager[Any]:
        raise NotImplementedError

    def __enter__(self) -> Self:
        scope = self._scope()
        scope.__enter__()
        _entered.set((*_entered.get(), scope))
        return self

    def __exit__(self, *exception: Any) -> None:
        *outer, scope = _entered.get()
        _entered.set(tuple(outer))
        scope.__exit__(*exception)
