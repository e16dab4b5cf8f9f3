"""Names a function by its content, and stores its stages without copying its constants or bodies."""

from __future__ import annotations

import hashlib
import io
import pickle
from typing import Any

import numpy as np

from rillet._src.compiler.segments import Instruction, Stage
from rillet._src.core.op import REGISTRY, Op
from rillet._src.core.specs import Array
from rillet._src.core.tensor import EagerTensor
from rillet._src.graph.function import Function
from rillet._src.ops import catalog


class Fingerprint:
    """A digest of ops, attributes and wiring. Names and traced shapes are left out, since the compiler ignores them."""

    def __init__(self, function: Function) -> None:
        self.shared: list[Any] = []  # Constants and bodies, in an order that the content fixes.
        self._numbers: dict[int, int] = {}
        self._digest = hashlib.sha256()
        self._describe(function)
        self.key = self._digest.hexdigest()

    def _describe(self, value: Any) -> Any:
        if isinstance(value, EagerTensor):
            return value.dtype, self._describe(value.array)
        if isinstance(value, tuple) and value and isinstance(value[0], Function):
            return [self._describe(item) for item in value]
        if not isinstance(value, np.ndarray | Function | Op):
            return value
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self.shared)
            self.shared.append(value)
            if isinstance(value, Function):
                self._add_function(value)
            elif isinstance(value, np.ndarray):
                self._add_array(value)
        return "shared", self._numbers[id(value)]

    def _add_array(self, array: Array) -> None:
        self._digest.update(repr((array.shape, array.dtype.str)).encode())
        if array.dtype == object:
            self._digest.update(repr(array.tolist()).encode())
        else:
            self._digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    def _add_function(self, function: Function) -> None:
        numbers = {id(tensor): number for number, tensor in enumerate(function.inputs)}
        lines: list[Any] = [[tensor.dtype for tensor in function.inputs]]
        for node in function.nodes:
            attrs = node.attrs
            described = (
                {key: self._describe(value) for key, value in attrs.items()} if node.definition.holds_objects else attrs
            )
            op = node.definition  # A loaded graph's confined ops have the names of registered ones, so they are shared.
            identity = op.name if REGISTRY.get(op.name) is op else (op.name, self._describe(op))
            lines.append((identity, described, [numbers[id(tensor)] for tensor in node.inputs]))
            numbers.update({id(tensor): len(numbers) + index for index, tensor in enumerate(node.outputs)})
        self._digest.update(repr([lines, [numbers[id(tensor)] for tensor in function.outputs]]).encode())

    def dump(self, stage: Stage) -> bytes | None:
        """`None` if the stage holds something that only this process has."""
        numbers = self._numbers

        class Pickler(pickle.Pickler):
            def persistent_id(self, item: Any) -> int | None:
                return numbers.get(id(item))

            def reducer_override(self, item: Any) -> Any:
                if isinstance(item, Function):
                    raise pickle.PicklingError
                if type(item) is Instruction:
                    op = item.op if id(item.op) in numbers else item.op.name
                    return _instruction, (op, item.attrs.input_dtypes, dict(item.attrs), *item[2:])
                return NotImplemented

        stream = io.BytesIO()
        try:
            Pickler(stream, pickle.HIGHEST_PROTOCOL).dump(stage)
        except (pickle.PicklingError, TypeError, AttributeError):
            return None
        return stream.getvalue()

    def load(self, data: bytes) -> Stage:
        shared = self.shared

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> Any:
                return shared[number]

        return Unpickler(io.BytesIO(data)).load()


def _instruction(op: Op | str, input_dtypes: Any, attrs: Any, *rest: Any) -> Instruction:
    op = catalog.require(op) if isinstance(op, str) else op
    return Instruction(op, op.bind(input_dtypes, attrs), *rest)
