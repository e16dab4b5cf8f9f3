"""Tensors: immutable values, either computed or standing for a node's output."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from rillet._src.core.dtypes import DType, resource, variant
from rillet._src.core.errors import OperatorNotAllowedInGraphError
from rillet._src.core.shapes import TensorShape
from rillet._src.core.specs import Array, ArraySpec, Spec

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"


class Operand:
    """What tensors and variables share: Python's operators, which `ops.operators` fills in."""

    __slots__ = ()
    __array_priority__ = 100  # Makes `array + tensor` a tensor.

    if TYPE_CHECKING:
        _Binary = Callable[..., "Tensor"]
        _Unary = Callable[..., "Tensor"]
        __add__: _Binary
        __radd__: _Binary
        __sub__: _Binary
        __rsub__: _Binary
        __mul__: _Binary
        __rmul__: _Binary
        __truediv__: _Binary
        __rtruediv__: _Binary
        __floordiv__: _Binary
        __rfloordiv__: _Binary
        __mod__: _Binary
        __rmod__: _Binary
        __pow__: _Binary
        __rpow__: _Binary
        __matmul__: _Binary
        __rmatmul__: _Binary
        __and__: _Binary
        __rand__: _Binary
        __or__: _Binary
        __ror__: _Binary
        __xor__: _Binary
        __rxor__: _Binary
        __lt__: _Binary
        __le__: _Binary
        __gt__: _Binary
        __ge__: _Binary
        __getitem__: _Binary
        __neg__: _Unary
        __abs__: _Unary
        __invert__: _Unary

    def ref(self) -> Reference:
        """A hashable stand-in, for use as a key."""
        return Reference(self)


class Reference:
    """Compares and hashes a tensor or variable by identity."""

    __slots__ = ("_target",)

    def __init__(self, target: Any) -> None:
        self._target = target

    def deref(self) -> Any:
        return self._target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and self._target is other._target

    def __hash__(self) -> int:
        return id(self._target)

    def __lt__(self, other: Reference) -> bool:
        """Nests sort their keys."""
        return id(self._target) < id(other._target)


class Tensor(Operand):
    """An array with a dtype, which never changes."""

    __slots__ = ("__dict__", "__weakref__", "dtype")
    dtype: DType

    @property
    def spec(self) -> Spec:
        raise NotImplementedError

    @property
    def shape(self) -> TensorShape:
        return self.spec.static_shape

    @property
    def ndim(self) -> int | None:
        return self.shape.rank

    @property
    def device(self) -> str:
        return CPU

    def get_shape(self) -> TensorShape:
        return self.shape

    def set_shape(self, shape: Any) -> None:
        self.shape.assert_is_compatible_with(shape)

    def _no_value(self, use: str) -> OperatorNotAllowedInGraphError:
        return OperatorNotAllowedInGraphError(f"{self} has no value while it is traced, so it cannot be {use}.")

    def __bool__(self) -> bool:
        raise self._no_value("a Python bool; use `cond` or `where`")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        raise NotImplementedError(str(self._no_value("a NumPy array")))

    def __len__(self) -> int:
        shape = self.shape
        if shape.rank == 0:
            raise TypeError("A scalar tensor has no length and cannot be iterated.")
        if shape[0] is None:
            raise self._no_value("measured or iterated; use `shape(x)[0]`")
        return shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __copy__(self) -> Tensor:
        return self


class EagerTensor(Tensor):
    """A computed tensor. Subclasses may fetch `array` from elsewhere: fast paths accept only this exact class."""

    __slots__ = ("array",)
    __hash__ = None  # type: ignore[assignment]
    on_host = True  # Otherwise only its device can compute with it, and `array` may be a copy, or refused.

    def __init__(self, array: Array, dtype: DType) -> None:
        self.array = array  # Shared between tensors, so never written.
        self.dtype = dtype

    @property
    def spec(self) -> Spec:
        spec = ArraySpec(self.dtype, self.array)
        if (self.dtype is resource or self.dtype is variant) and self.array.ndim == 0:
            spec.contents = getattr(self.array[()], "contents", None)
        return spec

    @property
    def shape(self) -> TensorShape:
        return TensorShape.of(self.array.shape)

    def numpy(self) -> Any:
        """A writable copy of the value. Rank 0 gives a NumPy scalar, or bytes."""
        array = self.array
        return array.copy() if array.ndim else array[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy:
            return np.array(self.array, dtype)
        view = self.array.view()
        view.setflags(write=False)
        return view if dtype is None else np.array(view, dtype, copy=copy)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
    ) -> Any:
        from rillet._src.core.dlpack import to_dlpack

        if stream is not None or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError(f"A tensor is shared in the host's memory, not on {dl_device} or stream {stream}.")
        return to_dlpack(EagerTensor(self.array.copy(), self.dtype) if copy else self)

    def __dlpack_device__(self: Any) -> tuple[int, int]:
        return 1, 0  # DLPack's number for the CPU.

    def __bool__(self) -> bool:
        return bool(self.array)

    def __int__(self) -> int:
        return int(self.array.item())

    def __float__(self) -> float:
        return float(self.array.item())

    def __complex__(self) -> complex:
        return complex(self.array.item())

    def __index__(self) -> int:
        return operator.index(self.array)

    def __format__(self, format_spec: str) -> str:
        return format(self.array.item() if format_spec and self.array.ndim == 0 else self.numpy(), format_spec)

    def __reduce__(self) -> tuple[Any, ...]:
        variable = self._variable() if hasattr(self, "_variable") else None
        if variable is not None:  # Tapes know a variable by its handle, so its copy must have only one.
            return getattr, (variable, "_handle")
        return EagerTensor, (self.array, self.dtype)

    def __str__(self) -> str:
        return (
            f"tf.Tensor({chr(10) * (self.array.ndim > 1)}{self.numpy()}, shape={self.shape}, dtype={self.dtype.name})"
        )

    def __repr__(self) -> str:
        value = repr(self.array) if self.array.ndim else str(self.numpy())
        gap = "\n" * ("\n" in value)
        return f"<tf.Tensor: shape={self.shape}, dtype={self.dtype.name}, numpy={gap}{value}>"


class SpecTensor(Tensor):
    """A tensor of which only a spec is known."""

    __slots__ = ("_spec",)

    def __init__(self, spec: Spec) -> None:
        self._spec, self.dtype = spec, spec.dtype

    @property
    def spec(self) -> Spec:
        return self._spec

    def __repr__(self) -> str:
        return f"<tf.Tensor shape={self.shape} dtype={self.dtype.name}>"


def boxed(item: Any) -> Array:
    """A rank-0 array that holds a resource, a variant or a string. `array[()]` takes it out."""
    array = np.empty((), object)
    array[()] = item
    return array
