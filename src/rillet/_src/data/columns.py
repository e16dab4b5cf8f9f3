"""Runs a function on a block of elements node by node, each node on whole columns where it can."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.errors import OpError
from rillet._src.core.kernels import run_checked
from rillet._src.core.specs import Array
from rillet._src.core.tensor import EagerTensor
from rillet._src.data.blocks import Block, Column, rows_of, stacked
from rillet._src.graph.function import Function
from rillet._src.graph.nodes import Operation
from rillet._src.runtime.large_ops import choose_runner

# Takes a node, its inputs, and which of them are stacked columns. Gives the output columns, or `None` if it cannot.
Rule = Callable[[Operation, list[Array], list[bool]], Sequence[Array] | None]

_BROADCASTING = """Add AddV2 Sub Mul Div RealDiv DivNoNan MulNoNan FloorDiv FloorMod Mod TruncateDiv TruncateMod Maximum
Minimum Pow SquaredDifference Atan2 Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr BitwiseAnd
BitwiseOr BitwiseXor LeftShift RightShift SelectV2 Complex"""
# These treat alike all positions in their first input.
_BY_POSITION = """Identity StopGradient Cast Neg Abs Sign Square Sqrt Rsqrt Reciprocal Floor Ceil Rint Round Exp Expm1
Log Log1p Tanh Sigmoid Erf Sin Cos Tan Relu Relu6 Softplus LogicalNot Invert IsNan IsInf IsFinite ZerosLike OnesLike
Bucketize AsString StringToNumber StringLength StringLower StringUpper StringStrip StaticRegexReplace RegexFullMatch
StaticRegexFullMatch StringToHashBucketFast StringToHashBucketStrong DecodeCSV DecodeRaw"""


def run_node(node: Operation, arrays: Sequence[Array]) -> list[Array]:
    op, attrs = node.definition, node.attrs
    if not op.composite:
        return run_checked(op, attrs, arrays, choose_runner)
    outputs: Any = op.expand(list(map(EagerTensor, arrays, attrs.input_dtypes)), attrs)
    return [tensor.array for tensor in outputs]


def _broadcasting(node: Operation, arrays: list[Array], varying: list[bool]) -> Sequence[Array] | None:
    if not node.attrs.get("incompatible_shape_error", True):
        return None
    rank = max([array.ndim + (not varies) for array, varies in zip(arrays, varying)])
    lifted = [x[:, *[None] * (rank - x.ndim)] if varies else x for x, varies in zip(arrays, varying)]
    return run_node(node, lifted)


def _by_position(node: Operation, arrays: list[Array], varying: list[bool]) -> Sequence[Array] | None:
    return None if any(varying[1:]) else run_node(node, arrays)


def _one_hot(node: Operation, arrays: list[Array], varying: list[bool]) -> Sequence[Array] | None:
    return _by_position(node, arrays, varying) if node.attrs["axis"] == -1 else None


def _lookup(node: Operation, arrays: list[Array], varying: list[bool]) -> Sequence[Array] | None:
    return run_node(node, arrays) if varying == [False, True, False] and not arrays[2].ndim else None


def _gather(node: Operation, arrays: list[Array], varying: list[bool]) -> Sequence[Array] | None:
    plain = varying == [False, True, False] and not node.attrs["batch_dims"] and arrays[2] == 0
    return run_node(node, arrays) if plain else None


def _reshape(node: Operation, arrays: list[Array], varying: list[bool]) -> Sequence[Array] | None:
    if any(varying[1:]):
        return None
    (first,) = run_node(node, [arrays[0][0, ...], *arrays[1:]])
    return [arrays[0].reshape(len(arrays[0]), *first.shape)]


def _pack(node: Operation, arrays: list[Array], varying: list[bool]) -> Sequence[Array] | None:
    if not all(varying) or len({array.shape for array in arrays}) > 1:
        return None
    axis = node.attrs["axis"]
    return [np.stack(arrays, axis + (axis >= 0))]


def _parse(node: Operation, arrays: list[Array], varying: list[bool]) -> Sequence[Array] | None:
    shapes = node.attrs["dense_shapes"]
    fixed = len(shapes) == len(node.outputs) and all(shape.is_fully_defined() for shape in shapes)
    return _by_position(node, arrays, varying) if fixed and arrays[0].ndim == 1 else None


def _assert(node: Operation, arrays: list[Array], varying: list[bool]) -> Sequence[Array] | None:
    return [] if arrays[0].all() else None


RULES: dict[str, Rule] = {
    **dict.fromkeys(_BROADCASTING.split(), _broadcasting),
    **dict.fromkeys(_BY_POSITION.split(), _by_position),
    **dict.fromkeys(["Reshape", "ExpandDims", "Squeeze", "EnsureShape"], _reshape),
    **{"OneHot": _one_hot, "LookupTableFindV2": _lookup, "GatherV2": _gather, "Pack": _pack},
    **{"ParseExampleV2": _parse, "Assert": _assert},
}


def _on_columns(node: Operation, values: list[Any], varying: list[bool], size: int) -> Sequence[Column]:
    rule = RULES.get(node.type)
    if rule is not None:
        arrays: list[Any] = [stacked(x) if varies else x for x, varies in zip(values, varying)]
        with contextlib.suppress(OpError):  # The rows may each be right, and only not fit together.
            outputs = None if any(x is None for x in arrays) else rule(node, arrays, varying)
            if outputs is not None:
                return outputs
    inputs = zip(*[rows_of(x) if varies else [x] * size for x, varies in zip(values, varying)])
    return Block.of([run_node(node, row) for row in inputs]).columns


def run_block(function: Function, block: Block, captured: Sequence[Array], repeated: Sequence[int] = ()) -> Block:
    """A node that depends on no element runs once, so the function must not draw random numbers or have effects.

    The `repeated` columns hold one array over and over, so they count as no part of the elements.
    """
    given = [column[0] if place in repeated else column for place, column in enumerate(block.columns)]
    values = dict(zip(map(id, function.inputs), [*given, *captured]))
    columns = {id(x) for place, x in enumerate(function.inputs[: len(given)]) if place not in repeated}
    for node in function.nodes:
        keys, made = list(map(id, node.inputs)), list(map(id, node.outputs))
        inputs, varying = [values[key] for key in keys], [key in columns for key in keys]
        if any(varying):
            values.update(zip(made, _on_columns(node, inputs, varying, block.size)))
            columns.update(made)
        else:
            values.update(zip(made, run_node(node, inputs)))
    outputs = [values[key] if key in columns else [values[key]] * block.size for key in map(id, function.outputs)]
    return Block(outputs, block.size)


def interpreter(function: Function) -> Callable[[Sequence[Array]], list[Array]]:
    """Runs the function on one element, node by node."""
    nodes = [node for node in function.nodes if node.type != "Const"]
    constants = [node for node in function.nodes if node.type == "Const"]
    tensors = [*function.inputs, *(tensor for node in constants + nodes for tensor in node.outputs)]
    places = {id(tensor): place for place, tensor in enumerate(tensors)}
    known = [node.attrs["value"].array for node in constants]
    steps = [(node, [places[id(tensor)] for tensor in node.inputs]) for node in nodes]
    results = [places[id(tensor)] for tensor in function.outputs]

    def run(arrays: Sequence[Array]) -> list[Array]:
        values = [*arrays, *known]
        for node, inputs in steps:
            values += run_node(node, [*map(values.__getitem__, inputs)])
        return [*map(values.__getitem__, results)]

    return run


def is_numeric(function: Function) -> bool:
    """Whether all that it computes is numbers, rather than strings or datasets."""
    tensors = [*function.inputs, *(tensor for node in function.nodes for tensor in node.outputs)]
    return not any(tensor.dtype in (dtypes.string, dtypes.variant) for tensor in tensors)
