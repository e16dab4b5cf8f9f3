"""Tensors as text for people: `strings.format` and `print`."""

from __future__ import annotations

import logging
import pprint
import sys
from typing import Any

import numpy as np

from rillet._src import files
from rillet._src.core import dtypes, nest
from rillet._src.core.context import executing_eagerly
from rillet._src.core.conversion import is_tensor
from rillet._src.core.errors import invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import Array
from rillet._src.core.tensor import Tensor, boxed
from rillet._src.ops import resources

_ESCAPES = {code: f"\\{code:03o}" for code in (*range(32), 127)} | {
    ord(plain): f"\\{letter}" for plain, letter in zip("\n\r\t\"'\\", "nrt\"'\\")
}
_LOGS = {"log(info)": logging.INFO, "log(warning)": logging.WARNING, "log(error)": logging.ERROR}
_MARK = "\0"


def _float(value: Any) -> str:
    """Six digits if they fix a float32, else nine. Fifteen or seventeen for a float64."""
    short, full = (15, 17) if value.dtype == np.float64 else (6, 9)
    text = f"{float(value):.{short}g}"
    return text if value.dtype.type(float(text)) == value else f"{float(value):.{full}g}"


def _element(value: Any) -> str:
    if isinstance(value, bytes):
        return f'"{value.decode(errors="surrogateescape").translate(_ESCAPES)}"'
    if not isinstance(value, np.generic):
        return f"<{type(value).__name__}>"
    if value.dtype.kind == "c":
        return f"({_float(value.real)},{_float(value.imag)})"
    return str(int(value)) if value.dtype.kind in "biu" else _float(value if value.itemsize > 2 else np.float32(value))


def _summary(array: Array, edge: int) -> str:
    """Nested rows, of which only the first and last `edge` are shown along each axis, unless that is negative."""

    def nested(part: Any, depth: int) -> str:
        if depth == array.ndim:
            return _element(part)
        shown = [*part[:edge], None, *part[len(part) - edge :]] if 0 <= 2 * edge < len(part) else part
        gap = "\n" * (array.ndim - depth - 1) + " " * (depth + 1) if depth + 1 < array.ndim else " "
        return f"[{gap.join('...' if item is None else nested(item, depth + 1) for item in shown)}]"

    if array.ndim == 0:
        return _element(array[()])
    return nested(array, 0) if array.size else "[]"


def _format_shape(inputs: list[Any], *, template: str, placeholder: str, summarize: int) -> tuple[()]:
    if not placeholder or template.count(placeholder) != len(inputs):
        raise invalid(f"the template {template!r} must hold {placeholder!r} once for each of {len(inputs)} inputs.")
    return ()


@kernel("StringFormat", "*T -> string", shape=_format_shape, differentiable=False)
def format_op(inputs: list[Array], *, template: str = "%s", placeholder: str = "%s", summarize: int = 3) -> Array:
    first, *rest = template.split(placeholder)
    text = first + "".join(_summary(array, summarize) + after for array, after in zip(inputs, rest))
    return boxed(text.encode(errors="surrogateescape"))


def format(template: str, inputs: Any, placeholder: str = "{}", summarize: int = 3, name: str | None = None) -> Tensor:
    """A string with a summary of one of `inputs` in place of each placeholder."""
    inputs = [inputs] if is_tensor(inputs) else inputs
    if template.count(placeholder) != len(inputs):
        raise ValueError(f"The template has {template.count(placeholder)} placeholders, but {len(inputs)} inputs.")
    return format_op(inputs, template, placeholder, summarize, name=name)


def _write(text: str, stream: str) -> None:
    if stream in ("stdout", "stderr"):
        getattr(sys, stream).write(text)
        getattr(sys, stream).flush()
    elif stream in _LOGS:
        logging.getLogger("rillet").log(_LOGS[stream], text.removesuffix("\n"))
    elif stream.startswith("file://"):
        path = stream.removeprefix("file://")
        with files.reporting(path), files.open_binary(path, "a") as file:
            file.write(text.encode())
    else:
        raise invalid(f"output_stream must be stdout, stderr, file://PATH or one of {list(_LOGS)}, but is {stream!r}.")


@kernel("PrintV2", "string ->", shape=lambda input, **_: input.with_rank(0), stateful=True, differentiable=False)
def print_op(input: Array, *, output_stream: str = "stderr", end: str = "\n") -> None:
    _write(input.item().decode(errors="replace") + end, output_stream)


@kernel("Print", "T, *U -> T", shape=lambda input, data, **_: input, stateful=True)
def print_through(
    input: Array, data: list[Array], *, message: str = "", first_n: int = -1, summarize: int = 3
) -> Array:
    printed = resources.shared("_prints", f"{first_n} {message}", lambda: [0])
    if first_n < 0 or printed[0] < first_n:
        printed[0] += 1
        limit = None if summarize < 0 else summarize
        heads = [(array.ravel()[:limit], array.size) for array in data]
        parts = [f"[{' '.join(map(_element, head))}{'...' * (len(head) < size)}]" for head, size in heads]
        _write(f"{message}{''.join(parts)}\n".encode(errors="surrogateescape").decode(errors="replace"), "stderr")
    return input


@print_through.gradient
def _print_gradient(grad: Tensor, output: Tensor, input: Tensor, data: list[Tensor], **attrs: Any) -> Tensor:
    return grad


class _Slot(str):
    """Stands for a tensor in a structure that is pretty-printed."""

    def __repr__(self) -> str:
        return self


def _stream_name(stream: Any) -> str:
    if isinstance(stream, str) and stream.startswith("file://"):
        return stream
    for name in "stdout", "stderr":
        if stream in (getattr(sys, name), getattr(sys, f"__{name}__"), name):
            return name
    log = f"log({getattr(stream, '__name__', '')})"
    if log not in _LOGS:
        raise ValueError(
            f"`output_stream` must be sys.stdout, sys.stderr, a logging function or 'file://PATH': {stream!r}."
        )
    return log


def print(
    *inputs: Any,
    output_stream: Any = "stderr",
    summarize: int | None = 3,
    sep: str = " ",
    end: str = "\n",
    name: str | None = None,
) -> Any:
    """Prints tensors, Python values and structures of them. In a traced function, it prints on every call."""
    tensors = []

    def slot(value: Any) -> Any:
        if hasattr(value, "dense_shape"):
            parts = slot(value.indices), slot(value.values), slot(value.dense_shape)
            return _Slot("'SparseTensor(indices={}, values={}, shape={})'".format(*parts))
        if hasattr(value, "row_splits"):
            return _Slot(f"tf.RaggedTensor(values={slot(value.values)}, row_splits={slot(value.row_splits)})")
        if not is_tensor(value):
            return value
        tensors.append(value)
        return _Slot(_MARK)

    texts = [item if isinstance(item, str) else pprint.pformat(nest.map_structure(slot, item)) for item in inputs]
    if texts == [_MARK] and tensors[0].dtype is dtypes.string and tensors[0].shape.rank == 0:
        text = tensors[0]  # Alone, a string is printed without quotes.
    else:
        text = format_op(tensors, sep.join(texts), _MARK, 3 if summarize is None else summarize)
    effect = print_op(text, _stream_name(output_stream), end, name=name)
    return None if executing_eagerly() else effect
