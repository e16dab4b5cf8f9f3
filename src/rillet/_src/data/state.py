"""The state of a stream as bytes: a JSON outline, then the arrays that it refers to, as `TensorProto`s."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from rillet._src.codecs import protos, tensors
from rillet._src.core import dtypes, errors
from rillet._src.core.tensor import boxed
from rillet._src.data.batching import held
from rillet._src.data.blocks import Block
from rillet._src.data.sources import Held
from rillet._src.data.stream import Plan, Stream

_VERSION = 1


class _Coder:
    def __init__(self, parts: Any) -> None:
        self.parts = parts

    def save(self, stream: Stream) -> dict[str, Any]:
        stream = stream.actual()
        stream.settle()
        fields = {name: self.encode(getattr(stream, name)) for name in ("ready", "error", *stream.saved)}
        return {"kind": type(stream).__name__, "fields": fields, "inputs": list(map(self.save, stream.inputs))}

    def restore(self, stream: Stream, state: dict[str, Any]) -> Stream:
        given, stream = stream, stream.actual()
        if state["kind"] != type(stream).__name__ or len(state["inputs"]) != len(stream.inputs):
            raise errors.FailedPreconditionError.of(
                f"The iterator was saved from another dataset: it has {state['kind']} for {type(stream).__name__}."
            )
        for pair in zip(stream.inputs, state["inputs"]):
            self.restore(*pair)
        for name in ("ready", "error", *stream.saved):
            setattr(stream, name, self.decode(state["fields"][name], stream))
        stream.resume()
        return given

    def encode(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(self.encode, value))
        if isinstance(value, dict):
            return {"dict": self.encode(list(value.items()))}
        if isinstance(value, Block):
            return {"block": [self.encode(value.columns), value.size]}
        if isinstance(value, Stream):
            return {"stream": [self.encode(value.origin), self.save(value)]}
        if isinstance(value, Exception):
            return {"error": [getattr(value, "error_code", errors.UNKNOWN), str(value)]}
        if isinstance(value, bytes):
            self.parts.append(value)
            return {"bytes": len(self.parts) - 1}
        if not isinstance(value, np.ndarray):
            return value
        if value.dtype.hasobject and value.size and not isinstance(value.flat[0], bytes):
            if value.ndim:
                return [self.encode(boxed(item)) for item in value]
            if not isinstance(value[()], Plan) or value[()].kind is not Held:
                raise errors.UnimplementedError.of(
                    "An iterator that holds datasets other than windows cannot be saved."
                )
            return {"window": self.encode(value[()].arguments[0])}
        return {"array": self.encode(tensors.to_proto(value, dtypes.of_numpy(value.dtype)).SerializeToString())}

    def decode(self, value: Any, owner: Stream) -> Any:
        if isinstance(value, list):
            return [self.decode(item, owner) for item in value]
        if not isinstance(value, dict):
            return value
        ((tag, body),) = value.items()
        if tag == "stream":
            return self.restore(owner.reopen(self.decode(body[0], owner)), body[1])
        body = self.decode(body, owner)
        if tag == "array":
            return tensors.to_array(protos.parse(protos.TensorProto, body, "A tensor of an iterator"))[0]
        if tag == "error":
            kinds = {kind.error_code: kind for kind in errors.OpError.__subclasses__()[::-1]}
            return kinds[body[0]].of(body[1])
        makers: Any = {"dict": dict, "block": lambda x: Block(*x), "bytes": self.parts.__getitem__, "window": held}
        return makers[tag](body)


def dump(value: Stream | Block) -> bytes:
    coder = _Coder([])
    outline = coder.save(value) if isinstance(value, Stream) else coder.encode(value)
    head = json.dumps({"version": _VERSION, "outline": outline}).encode()
    return protos.BytesList(value=[head, *coder.parts]).SerializeToString()


def load(data: bytes, stream: Stream, is_block: bool = False) -> Any:
    """Brings a new stream to a saved state, or reads a saved block."""
    try:
        head, *parts = protos.parse(protos.BytesList, data, "The state of an iterator").value
        found = json.loads(head)
        if found["version"] != _VERSION:
            raise errors.UnimplementedError.of(f"The iterator's state has version {found['version']}, not {_VERSION}.")
        coder = _Coder(parts)
        return coder.decode(found["outline"], stream) if is_block else coder.restore(stream, found["outline"])
    except (ValueError, LookupError, TypeError) as error:
        raise errors.DataLossError.of(f"The state of an iterator is damaged, or not rillet's: {error!r}") from None
