"""Requests and responses in the JSON of TensorFlow Serving's REST API."""

from __future__ import annotations

import base64
import binascii
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from rillet._src.codecs import protos
from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.specs import Array

_FORMS = ("instances", "inputs", "examples")


class Request:
    """`columns` holds the nested lists for each input, with the key `None` where the request names none."""

    def __init__(self, data: bytes, source: str) -> None:
        try:
            body = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{source} is not a .npy file, a .npz file or valid JSON: {error}.") from None
        body = dict(body) if _is_named(body) else {"inputs": body}
        self.signature_name = body.pop("signature_name", None)
        forms = [form for form in _FORMS if form in body]
        if len(forms) > 1:
            raise ValueError(f"{source} must have only one of {', '.join(forms)}.")
        self.form = forms[0] if forms else "inputs"
        content = body[self.form] if forms else body
        if self.form != "inputs" and not (isinstance(content, list) and content):
            raise ValueError(f'"{self.form}" in {source} must be a list with one item for each row.')
        self.columns: dict[str | None, Any] = {None: content}
        if self.form == "examples":
            self.columns = {None: [_example(body.get("context", {}), row) for row in content]}
        elif self.form == "inputs" and _is_named(content):
            self.columns = content
        elif self.form == "instances" and _is_named(content[0]):
            for position, row in enumerate(content):
                if not _is_named(row) or row.keys() != content[0].keys():
                    raise ValueError(f"Instance {position} in {source} must have the keys {sorted(content[0])}.")
            self.columns = {key: [row[key] for row in content] for key in content[0]}


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() != {"b64"}


def _bytes(item: Any) -> Any:
    """A string as bytes. Any other item stays as it is."""
    if isinstance(item, dict) and not _is_named(item):
        try:
            return base64.b64decode("".join(item["b64"].split()).rstrip("=") + "==", altchars=b"-_")
        except (binascii.Error, AttributeError, ValueError):
            raise ValueError(f"{str(item)[:60]} is not valid base64.") from None
    return item.encode() if isinstance(item, str) else item


def _example(context: Any, row: Any) -> bytes:
    """A serialized `Example`. As in Serving, a feature with any fraction in it is a float list."""
    if not (_is_named(context) and _is_named(row)):
        raise ValueError(f'Each of "examples", and "context", must map features to values, but one is {str(row)[:60]}.')
    example = protos.Example()
    for name, value in (context | row).items():
        items = list(map(_bytes, value if isinstance(value, list) else [value]))
        kinds = set(map(type, items))
        if not (kinds <= {int, float} or kinds == {bytes}):
            raise ValueError(f"The feature {name!r} must hold only numbers or only strings, but is {str(value)[:60]}.")
        field = "bytes_list" if bytes in kinds else "float_list" if float in kinds else "int64_list"
        getattr(example.features.feature[name], field).value.extend(items)
    return example.SerializeToString()


def to_array(value: Any, dtype: DType, name: str) -> Array:
    """Nested JSON lists as an array. Whole numbers do for floats, and floats that are whole for integers."""
    cells = np.array(value, object)
    items = cells.ravel().tolist()
    if dtype is dtypes.string:
        items = list(map(_bytes, items))
    elif dtype.is_integer:
        items = [int(item) if isinstance(item, float) and item.is_integer() else item for item in items]
    allowed = {bytes} if dtype is dtypes.string else {bool} if dtype.is_bool else {int}
    stray = set(map(type, items)) - allowed - ({float} if dtype in dtypes.INEXACT else set())
    if list in stray:
        raise ValueError(f"The input {name!r} is not rectangular: its lists must have the same length at each depth.")
    if stray:
        item = next(item for item in items if type(item) in stray)
        raise ValueError(f"The input {name!r} must be {dtype.name}, but holds {json.dumps(item)[:60]}.")
    try:
        with np.errstate(all="ignore"):
            return np.array(items, dtype.numpy).reshape(cells.shape)
    except OverflowError as error:
        raise ValueError(f"The input {name!r} must be {dtype.name}: {error}.") from None


def _plain(name: str, array: Array) -> Any:
    def text(item: bytes) -> Any:
        try:
            if not name.endswith("_bytes"):
                return item.decode()
        except UnicodeDecodeError:
            pass
        return {"b64": base64.b64encode(item).decode()}

    if array.dtype == object:
        array = np.asarray(np.frompyfunc(text, 1, 1)(array), object)
    elif array.dtype.kind == "c":
        return _plain(name, np.stack([array.real, array.imag], -1))
    elif array.dtype.kind not in "iub" and array.dtype != np.float64:
        array = array.astype(np.float32).astype(str).astype(np.float64)  # The shortest digits that give it back.
    return array.tolist()


def response(outputs: Mapping[str, Array], form: str | None) -> dict[str, Any]:
    """The answer to a request of this form. With no form, the outputs keep their names even if there is only one."""
    columns = {name: _plain(name, array) for name, array in outputs.items()}
    only = len(columns) == 1 and form is not None
    rows = {array.shape[:1] for array in outputs.values()}
    if form in (None, "inputs") or len(rows) != 1 or rows == {()}:
        return {"outputs": next(iter(columns.values())) if only else columns}
    if form == "examples" and columns.keys() <= {"classes", "scores"}:
        classes, scores = columns.get("classes"), columns.get("scores")
        classes = classes or [[""] * len(row) for row in scores or ()]
        scores = scores or [[0.0] * len(row) for row in classes]
        return {"results": [list(zip(*row)) for row in zip(classes, scores)]}
    if form == "examples" and only and all(array.shape[1:] in ((), (1,)) for array in outputs.values()):
        return {"results": next(_plain(name, array.ravel()) for name, array in outputs.items())}
    by_row = next(iter(columns.values())) if only else [dict(zip(columns, row)) for row in zip(*columns.values())]
    return {"results" if form == "examples" else "predictions": by_row}
