"""DLPack, by which array libraries share memory. NumPy makes and reads the capsules."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.errors import invalid
from rillet._src.core.specs import Array
from rillet._src.core.tensor import EagerTensor

_UNSIGNED, _BFLOAT = 1, 4
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Header(ctypes.Structure):
    """The start of a `DLTensor`. NumPy has no bfloat16, so that passes through it relabelled as uint16."""

    _fields_ = [
        ("data", ctypes.c_void_p), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32), ("code", ctypes.c_uint8), ("bits", ctypes.c_uint8),
    ]  # fmt: skip


def _header(capsule: Any) -> _Header:
    try:
        return _Header.from_address(_pointer(capsule, b"dltensor"))
    except ValueError:
        raise invalid(f"an unused capsule named 'dltensor' is required, but got {capsule!r}.") from None


def _as_writable(array: Array) -> Array:
    """The same memory. The capsule that all libraries read cannot say that it is read-only, so NumPy would refuse."""
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def to_dlpack(tf_tensor: Any) -> Any:
    """A capsule for a tensor's memory, which one consumer may take. It must not write to it."""
    if not isinstance(tf_tensor, EagerTensor):
        raise invalid(f"only a tensor that has a value can be shared, but got {tf_tensor!r}.")
    if not tf_tensor.on_host:
        raise invalid(f"only a tensor in the host's memory can be shared, but it is on {tf_tensor.device}.")
    dtype = tf_tensor.dtype
    if not (dtype.is_numeric or dtype.is_bool) or dtype.is_quantized or dtype in dtypes.FLOAT8:
        raise invalid(f"DLPack cannot hold a tensor of dtype {dtype.name}.")
    array = np.asarray(tf_tensor.array, order="C")
    capsule = _as_writable(array.view(np.uint16) if dtype is dtypes.bfloat16 else array).__dlpack__()
    if dtype is dtypes.bfloat16:
        _header(capsule).code = _BFLOAT
    return capsule


def from_dlpack(dlcapsule: Any) -> EagerTensor:
    """A tensor on the memory of a capsule, or of an array that has `__dlpack__`. Nothing may write to it later."""
    if isinstance(dlcapsule, np.ndarray):
        dlcapsule = _as_writable(dlcapsule)
    capsule = dlcapsule.__dlpack__() if hasattr(dlcapsule, "__dlpack__") else dlcapsule
    header = _header(capsule)
    is_bfloat16 = (header.code, header.bits) == (_BFLOAT, 16)
    if is_bfloat16:
        header.code = _UNSIGNED
    try:
        array = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    except (BufferError, RuntimeError) as error:
        raise invalid(f"the capsule must hold numbers or bools in the host's memory: {error}") from None
    if not array.flags.c_contiguous:
        raise invalid(f"the elements must be in row-major order, but shape {array.shape} has strides {array.strides}.")
    dtype = dtypes.bfloat16 if is_bfloat16 else dtypes.of_numpy(array.dtype)
    return EagerTensor((array if array.flags.aligned else array.copy()).view(dtype.numpy), dtype)
