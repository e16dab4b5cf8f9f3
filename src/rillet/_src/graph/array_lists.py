"""Replaces a `TensorArray` with a tensor list where nothing can tell, since lists run natively inside loops.

The array's flow, a float that only orders its ops, then carries the list.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from rillet._src.core.tensor import Tensor
from rillet._src.graph.nodes import Operation
from rillet._src.graph.steps import Kind, Plan, Source, Step, is_constant
from rillet._src.graph.tensor_array import encoded
from rillet._src.ops import catalog

_WRITERS = ("TensorArrayWriteV3", "TensorArrayScatterV3")
_USERS = (*_WRITERS, "TensorArrayReadV3", "TensorArrayGatherV3", "TensorArraySizeV3")


def use_lists(plan: Plan) -> None:
    arrays = [step for step in plan.steps if step.kind is Kind.COMPUTE and step.node.type == "TensorArrayV3"]
    if arrays:
        uses = _Uses(plan)
        chosen = [step for step in arrays if uses.is_plain(step)]
        for step in chosen:
            _replace(plan, step, uses.steps[step.outputs[0]])


class _Uses:
    """Who reads each value, and which values a merge or a loop variable joins into one."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.steps: dict[Source, list[Step]] = defaultdict(list)
        self.joined: dict[Source, list[Source]] = defaultdict(list)
        self.origins: dict[Source, Sequence[Source]] = {}
        for step in plan.steps:
            if step.kind in (Kind.MERGE, Kind.RESULT):
                self._join(step.outputs[0], step.inputs)
            else:
                for source in step.inputs:
                    self.steps[source].append(step)
        for loop in plan.loops.values():
            for variable, *origins in zip(loop.outputs, loop.initial, loop.next):
                self._join(variable, origins)

    def _join(self, result: Source, origins: Sequence[Source]) -> None:
        self.origins[result] = origins
        for origin in origins:
            self.joined[origin].append(result)

    def is_plain(self, array: Step) -> bool:
        """Whether the handle goes only to the usual ops, and they hand its flow on to each other and nothing else."""
        handle, first_flow = array.outputs
        users = self.steps[handle]
        if self.joined[handle] or any(step.node.type not in _USERS for step in users):
            return False
        flows, unvisited = set(), [first_flow]
        while unvisited:
            flow = unvisited.pop()
            if flow not in flows:
                flows.add(flow)
                unvisited += self.joined[flow]
                for step in self.steps[flow]:
                    if step not in users or any(source is flow for source in step.inputs[:-1]):
                        return False
                    unvisited += step.outputs if step.node.type in _WRITERS else []
        written = [step.outputs[0] for step in users if step.node.type in _WRITERS]
        return (
            flows.isdisjoint([*self.plan.results, *self.plan.fed])
            and handle not in self.plan.fed
            and all(step.inputs[-1] in flows for step in users)
            and all(flows.issuperset(self.origins.get(flow, ())) for flow in flows)
            and all(self.steps[flow] or self.joined[flow] for flow in written)
        )


def _is_integer(source: Source, value: int) -> bool:
    return is_constant(source) and source.op.attrs["value"].array.ravel().tolist() == [value]


def _made_by(plan: Plan, source: Source, name: str) -> list[Source]:
    """The inputs of the op that gives `source`, if it is of this type and none of this is fed."""
    if source in plan.fed or source.op.type != name:
        return []
    inputs = [plan.source(tensor) for tensor in source.op.inputs]
    return [] if any(x in plan.fed and is_constant(x) for x in inputs) else inputs


def _range_limit(plan: Plan, indices: Source) -> Source | None:
    """`limit`, if the indices are `range(limit)`."""
    inputs = _made_by(plan, indices, "Range")
    return inputs[1] if inputs and _is_integer(inputs[0], 0) and _is_integer(inputs[2], 1) else None


def _is_length_of(plan: Plan, length: Source | None, value: Source) -> bool:
    sliced = [] if length is None else _made_by(plan, length, "StridedSlice")
    if not sliced or not _is_integer(sliced[1], 0):
        return False
    shape = _made_by(plan, sliced[0], "Shape")
    if shape:
        return shape[0] is value
    known = plan.source(sliced[0])  # TensorFlow writes a fully known shape as a constant.
    return is_constant(known) and known not in plan.fed and tuple(known.op.attrs["value"].array) == value.shape.sizes


def _is_size_of(plan: Plan, length: Source | None, array: Operation, gather: Step) -> bool:
    if length is None:
        return False
    measured = _made_by(plan, length, "TensorArraySizeV3")
    if measured:
        return measured[0] is array.outputs[0] and measured[1] is plan.source(gather.node.inputs[-1])
    size = plan.source(array.inputs[0])
    if array.attrs["dynamic_size"]:
        return False
    fixed = is_constant(size) and plan.fed.isdisjoint([size, length])
    return length is size or (fixed and _is_integer(length, int(size.op.attrs["value"].array)))


def _shape_input(node: Operation) -> Tensor:
    return encoded(node.attrs["element_shape"])


def _replace(plan: Plan, array: Step, users: Sequence[Step]) -> None:
    node, dtype = array.node, array.node.attrs["dtype"]
    grows = node.attrs["dynamic_size"]

    def op(name: str, *inputs: Any, **attributes: Any) -> list[Tensor]:
        return [catalog.require(f"TensorList{name}")(*inputs, **attributes)]

    array.outputs = array.outputs[1:]
    array.run = lambda size: op("Reserve", _shape_input(node), size, element_dtype=dtype)
    only_read = sum(step.node.type != "TensorArrayReadV3" for step in users) == 1
    for step in users:
        step.inputs, user = step.inputs[1:], step.node
        match user.type:
            case "TensorArrayWriteV3":
                step.run = lambda index, value, items: op("SetItem", items, index, value, grows)
            case "TensorArrayReadV3":
                step.run = lambda index, items: op("GetItem", items, index, _shape_input(node), element_dtype=dtype)
            case "TensorArraySizeV3":
                step.run = lambda items: op("Length", items)
            case "TensorArrayScatterV3":
                if only_read and _is_length_of(plan, _range_limit(plan, step.inputs[0]), step.inputs[1]):
                    step.run = lambda indices, value, items: op("FromTensor", value, _shape_input(node))
                else:
                    step.run = lambda indices, value, items: op("ScatterIntoExistingList", items, value, indices)
            case _:
                shaped = (
                    user if user.attrs["element_shape"].is_fully_defined() or not node.attrs["element_shape"] else node
                )
                if _is_size_of(plan, _range_limit(plan, step.inputs[0]), node, step):
                    step.run = lambda indices, items, shaped=shaped: op("Stack", items, _shape_input(shaped), dtype)
                else:
                    step.run = lambda indices, items, shaped=shaped: op(
                        "Gather", items, indices, _shape_input(shaped), dtype
                    )
