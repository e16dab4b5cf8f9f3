"""Numbers to text and text to numbers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.elementwise import same_shape
from rillet._src.core.errors import invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import Array
from rillet._src.ops import rows

_HEXADECIMAL = re.compile(rb"\s*[-+]?0[xX]")


def _number(text: bytes, dtype: DType) -> int | float:
    try:
        if b"_" not in text:  # Python alone reads digit groups.
            if dtype.is_floating:
                return float.fromhex(text.decode()) if _HEXADECIMAL.match(text) else float(text)
            if dtype.min <= int(text) <= dtype.max:
                return int(text)
    except (ValueError, OverflowError):
        pass
    raise invalid(f"{text!r} is not a valid {dtype.name}.")


def parse(texts: Sequence[bytes], dtype: DType) -> Array:
    """A vector of `dtype`, which may be string."""
    if dtype is dtypes.string:
        return rows.objects(texts)
    if not (dtype.is_floating or dtype.is_integer):
        raise invalid(f"cannot read {dtype.name} from text.")
    try:
        if b"_" not in b"".join(texts):
            return np.array(list(map(float if dtype.is_floating else int, texts)), dtype.numpy)
    except (ValueError, OverflowError):
        pass
    return np.array([_number(text, dtype) for text in texts], dtype.numpy)


@kernel(
    "StringToNumber", "string -> out_type", shape=same_shape, differentiable=False,
    out_type=(dtypes.float32, dtypes.float64, *dtypes.INDICES, dtypes.uint32, dtypes.uint64),
)  # fmt: skip
def to_number_op(string_tensor: Array, *, out_type: DType = dtypes.float32) -> Array:
    return parse(string_tensor.ravel().tolist(), out_type).reshape(string_tensor.shape)


def to_number(input: Any, out_type: Any = dtypes.float32, name: str | None = None) -> Any:
    """The number that each string spells."""
    return to_number_op(input, out_type, name=name)


@kernel(
    "AsString", "T -> string", shape=same_shape, differentiable=False,
    T=(*dtypes.NUMBERS, dtypes.bool_, dtypes.string),
)  # fmt: skip
def as_string(
    input: Array,
    *,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: bytes = b"",
) -> Array:
    """Each element as text, as C's `printf` writes it. `fill` is one of that function's flags."""
    dtype = dtypes.of_numpy(input.dtype)
    inexact = dtype.is_floating or dtype.is_complex
    if not inexact and (scientific or shortest or precision >= 0):
        raise invalid(f"precision, scientific and shortest are for floats, but the input is {dtype.name}.")
    if scientific and shortest:
        raise invalid("scientific and shortest exclude each other.")
    if fill not in (b"", b" ", b"+", b"-", b"0", b"#"):
        raise invalid(f"fill must be a space, '+', '-', '0' or '#', but is {fill!r}.")
    if dtype.is_bool:
        return rows.objects([b"false", b"true"])[input.astype(np.intp).ravel()].reshape(input.shape)
    letter = (b"g" if shortest else b"e" if scientific else b"f") if inexact else b"d" if dtype.is_integer else b"s"
    pattern = b"%" + fill + (b"%d" % width if width > 0 else b"") + (b".%d" % precision if precision >= 0 else b"")
    pattern += letter
    if dtype.is_complex:
        return rows.each(lambda z: b"(%s,%s)" % (pattern % z.real, pattern % z.imag), input)
    return rows.each(pattern.__mod__, input.astype(float) if inexact else input)
