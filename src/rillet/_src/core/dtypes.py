"""Element types. There is one object per type, so `is` compares them."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from rillet._src.core.sharing import cached_property

_REF_OFFSET = 100
_BY_KEY: dict[Any, DType] = {}


class DType:
    """The type of a tensor's elements."""

    name: str
    as_datatype_enum: int
    base_dtype: DType
    is_bool: bool
    is_floating: bool
    is_complex: bool
    is_integer: bool
    is_unsigned: bool
    is_quantized: bool
    is_numeric: bool
    _storage: str

    def __new__(cls, type_enum: Any) -> DType:
        return as_dtype(type_enum)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """How arrays hold this type. Strings, resources and variants are Python objects."""
        if self.base_dtype in BEYOND_NUMPY:
            import ml_dtypes  # Slow to import, so only on demand.

            return np.dtype(getattr(ml_dtypes, self._storage))
        return np.dtype(self._storage)

    @property
    def as_numpy_dtype(self) -> Any:
        return self.numpy.type

    @property
    def size(self) -> int:
        return self.numpy.itemsize

    @property
    def real_dtype(self) -> DType:
        return {complex64: float32, complex128: float64}.get(self.base_dtype, self)

    @property
    def is_ref(self) -> bool:
        return self.base_dtype is not self

    @property
    def as_ref(self) -> DType:
        """The type of a TensorFlow 1 variable that holds this type."""
        return _BY_KEY[self.base_dtype.as_datatype_enum + _REF_OFFSET]

    @property
    def is_numpy_compatible(self) -> bool:
        return self.base_dtype not in (resource, variant)

    def _range(self) -> Any:
        if self.base_dtype in BEYOND_NUMPY:
            import ml_dtypes

            return ml_dtypes.finfo(self.numpy)
        if self.is_floating:
            return np.finfo(self.numpy)
        if self.is_integer or self.is_quantized:
            return np.iinfo(self.numpy)
        raise TypeError(f"{self.name} has no smallest or largest value.")

    @property
    def min(self) -> Any:
        return self._range().min

    @property
    def max(self) -> Any:
        return self._range().max

    @property
    def limits(self) -> tuple[Any, Any]:
        """The range of intensities in an image of this type."""
        return (0, 1) if self.is_floating or self.is_bool else (0, self.max)

    def is_compatible_with(self, other: Any) -> bool:
        other = as_dtype(other)
        return self is other or self is other.base_dtype

    def __eq__(self, other: object) -> bool:
        if type(other) is DType:
            return self is other
        try:
            return other is not None and self is as_dtype(other)
        except TypeError:
            return False

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: {self.name!r}>"


def _define(name: str, number: int, kind: str, storage: str = "") -> DType:
    plain, ref = object.__new__(DType), object.__new__(DType)
    for dtype, suffix, offset in (plain, "", 0), (ref, "_ref", _REF_OFFSET):
        dtype.name, dtype.as_datatype_enum, dtype.base_dtype = name + suffix, number + offset, plain
        dtype.is_bool, dtype.is_floating, dtype.is_complex = kind == "b", kind == "f", kind == "c"
        dtype.is_integer, dtype.is_unsigned, dtype.is_quantized = kind in "iu", kind == "u", kind == "q"
        dtype.is_numeric = kind in "iufcq"
        dtype._storage = storage or name
        _BY_KEY[dtype.name] = _BY_KEY[dtype.as_datatype_enum] = dtype
    return plain


float32 = _define("float32", 1, "f")
float64 = _define("float64", 2, "f")
int32 = _define("int32", 3, "i")
uint8 = _define("uint8", 4, "u")
int16 = _define("int16", 5, "i")
int8 = _define("int8", 6, "i")
string = _define("string", 7, "O", "object")
complex64 = _define("complex64", 8, "c")
int64 = _define("int64", 9, "i")
bool_ = _define("bool", 10, "b")
qint8 = _define("qint8", 11, "q", "int8")
quint8 = _define("quint8", 12, "q", "uint8")
qint32 = _define("qint32", 13, "q", "int32")
bfloat16 = _define("bfloat16", 14, "f")
qint16 = _define("qint16", 15, "q", "int16")
quint16 = _define("quint16", 16, "q", "uint16")
uint16 = _define("uint16", 17, "u")
complex128 = _define("complex128", 18, "c")
float16 = _define("float16", 19, "f")
resource = _define("resource", 20, "O", "object")
variant = _define("variant", 21, "O", "object")
uint32 = _define("uint32", 22, "u")
uint64 = _define("uint64", 23, "u")
float8_e5m2 = _define("float8_e5m2", 24, "f")
float8_e4m3fn = _define("float8_e4m3fn", 25, "f")

_BY_KEY.update(half=float16, float=float32, double=float64)
_BY_PYTHON_TYPE = {float: float32, int: int64, builtins.bool: bool_, complex: complex128, str: string, bytes: string}
_BY_NUMPY: dict[np.dtype[Any], DType] = {}

HALVES = (float16, bfloat16)
FLOATS = (*HALVES, float32, float64)
FLOAT8 = (float8_e5m2, float8_e4m3fn)  # As in TensorFlow, no arithmetic takes these, so they are not among `FLOATS`.
BEYOND_NUMPY = frozenset([bfloat16, *FLOAT8])
COMPLEX = (complex64, complex128)
INEXACT = FLOATS + COMPLEX
SIGNED = (int8, int16, int32, int64)
UNSIGNED = (uint8, uint16, uint32, uint64)
INTEGERS = SIGNED + UNSIGNED
INDICES = (int32, int64)
REALS = FLOATS + INTEGERS
NUMBERS = REALS + COMPLEX
QUANTIZED = (qint8, quint8, qint16, quint16, qint32)
# `enable_quantized_dtypes_training` adds to it.
DIFFERENTIABLE = {*INEXACT, *(dtype.as_ref for dtype in INEXACT), resource, variant}


def of_numpy(dtype: np.dtype[Any]) -> DType:
    found = _BY_NUMPY.get(dtype)
    if found is None:
        if dtype.kind in "OSUT":
            return string
        # TensorFlow gives quantized arrays a record type with one field of that name.
        name = dtype.names[0] if dtype.names else dtype.name
        if name not in _BY_KEY:
            raise TypeError(f"NumPy's {dtype} is not an element type of tensors.")
        found = _BY_NUMPY[dtype] = _BY_KEY[name]
    return found


def as_dtype(type_value: Any) -> DType:
    """The `DType` for a name, an enum number, a NumPy type or a Python type."""
    if type(type_value) is DType:
        return type_value
    if isinstance(type_value, str | int):
        if type_value in _BY_KEY:
            return _BY_KEY[type_value]
    elif isinstance(type_value, np.dtype):
        return of_numpy(type_value)
    elif isinstance(type_value, type):
        return _BY_PYTHON_TYPE.get(type_value) or of_numpy(np.dtype(type_value))
    elif hasattr(type_value, "as_datatype_enum"):
        return as_dtype(type_value.as_datatype_enum)
    elif isinstance(getattr(type_value, "dtype", None), np.dtype):
        return of_numpy(type_value.dtype)
    raise TypeError(f"Cannot convert {type_value!r} to a DType.")
