"""Runs a function whose nodes or resources are on several tasks, as compiled parts that run in rounds.

A node runs on the task of its resource, or else where its device says, or else where the function is called. Values go
from part to part as remote tensors, and so from worker to worker.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rillet._src.core import cancellation, dtypes, settings
from rillet._src.core.context import execute, runtime, using
from rillet._src.core.errors import invalid
from rillet._src.core.tensor import Tensor
from rillet._src.graph.devices import device_parts, merge_devices
from rillet._src.graph.function import Function, plain_spec, trace
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.graph.ordering import postorder
from rillet._src.graph.safety import FILE_OPS
from rillet._src.ops import calls, collectives
from rillet._src.runtime.devices import Device, all_devices, find_device, home_of
from rillet._src.runtime.packed import COMPOSITE, part_for, task_of
from rillet._src.runtime.parallel import run_together
from rillet._src.runtime.passes import rewrite

_PLANS_KEPT = 1024  # A parallel device needs one for each component.
_DRIVEN = ("PartitionedCall", "If", "Case", "While")  # How the types end of the nodes whose bodies may span tasks.
_ON_FILES = FILE_OPS - {"PrintV2"}


class _Site(NamedTuple):
    task: Device
    driven: Operation | None  # The node, if its own bodies span tasks.


class _Part(NamedTuple):
    """Nodes of one task or, as `body`, one node whose own bodies span tasks."""

    device: Device
    body: Function | Operation
    inputs: Sequence[SymbolicTensor]
    outputs: Sequence[SymbolicTensor]


class _Team(NamedTuple):
    """Parts that meet in collectives, in order of rank."""

    members: Sequence[_Part]
    outputs: Sequence[SymbolicTensor]


class _Plan(NamedTuple):
    inputs: Sequence[SymbolicTensor]
    rounds: Sequence[Sequence[_Part | _Team]]  # The parts of one need only earlier rounds.
    outputs: Sequence[SymbolicTensor]


def _asked(name: str, default: Device) -> Device:
    """The task that a node's device names. What that leaves open is as in the call."""
    parts = device_parts(name)
    if not settings.has_workers or not ("job" in parts or "task" in parts):
        return default
    if "job" not in parts and default.is_remote:
        name = merge_devices(default.name, name)
    return task_of(find_device(name, settings.soft_placement))


def _tasks(function: Function, device: Device, homes: Sequence[Device]) -> set[Device]:
    """All the tasks that a call involves, where `homes` are those of its resources."""
    asked = {_asked(name, device) for name in function.devices}
    return {device, *asked, *homes} - {COMPOSITE}


def _assign(function: Function, device: Device, homes: Sequence[Device]) -> dict[Operation, _Site]:
    """The site of each node but the constants, of which each part gets its own, so that the compiler sees them."""
    home_at = dict(zip([x for x in function.inputs if x.dtype is dtypes.resource], homes))
    sites: dict[Operation, _Site] = {}
    for node in function.nodes:
        if node.type == "Const":
            continue
        held = [home_at[tensor] for tensor in node.inputs if tensor in home_at]
        task = _asked(node.device, device)
        is_driven = node.type.endswith(_DRIVEN) and any(len(_tasks(body, task, held)) > 1 for body in node.bodies)
        if not is_driven:
            fixed = set(held) - {COMPOSITE}
            if len(fixed) > 1:
                raise invalid(f"{node!r} takes resources of several tasks: {sorted(x.name for x in fixed)}.")
            task = fixed.pop() if fixed else task
        sites[node] = _Site(task, node if is_driven else None)
        for position, tensor in enumerate(node.outputs):
            if tensor.dtype is dtypes.resource:
                passed: Any = node.inputs[position] if node.type.endswith("While") else None
                home_at[tensor] = home_at.get(passed, held[0] if is_driven and held else task)
    return sites


def _meetings(sites: dict[Operation, _Site]) -> dict[Operation, Sequence[Operation]]:
    """For each collective, those that it meets. The first on each task meet, then the second, and so on."""
    by_task: dict[Device, list[Operation]] = {}
    for node, site in sites.items():
        if collectives.is_collective(node.definition):
            by_task.setdefault(site.task, []).append(node)
    if len(by_task) < 2:  # They belong to the group that the function is called in.
        return {}
    if len(set(map(len, by_task.values()))) > 1:
        counts = ", ".join(f"{len(nodes)} on {task.name}" for task, nodes in by_task.items())
        raise invalid(f"Every task must run the same collectives, but there are {counts}.")
    return {node: meeting for meeting in zip(*by_task.values()) for node in meeting}


def _rounds(sites: dict[Operation, _Site], meetings: dict[Operation, Sequence[Operation]]) -> dict[Operation, int]:
    """The first round in which each node can run. Effects keep their order within a task, and around a barrier."""
    before: dict[Operation, list[Operation]] = {}
    latest: dict[Device | None, Operation] = {}  # The last effect on each task and, for `None`, the last barrier.
    for node, site in sites.items():
        before[node] = [tensor.op for tensor in node.inputs if tensor.op in sites]
        is_effect = node.definition.stateful
        if is_effect and (site.driven or node.type in _ON_FILES):
            before[node] += latest.values()
            latest = {None: node}
        elif is_effect:
            before[node] += [latest[key] for key in (site.task, None) if key in latest]
            latest[site.task] = node
    rounds: dict[Operation, int] = {}

    def together(node: Operation) -> Sequence[Operation]:
        return meetings.get(node, (node,))

    def needs(node: Operation) -> list[Operation]:
        return [together(other)[0] for each in together(node) for other in before[each]]

    for node in postorder([together(node)[0] for node in sites], needs):
        edges = [(other, each) for each in together(node) for other in before[each]]
        if not all(other in rounds for other, _ in edges):
            raise invalid(f"{node!r} waits for a collective that needs its result.")
        number = max((rounds[other] + (sites[other] != sites[each]) for other, each in edges), default=0)
        rounds.update(dict.fromkeys(together(node), number))
    return rounds


def _without_idle_copy(node: Operation, inputs: list[Tensor]) -> list[Tensor] | None:
    """Tracing puts an `Identity` on each result, which would fetch it from its task."""
    return inputs if node.type == "Identity" and not node.device else None


def _plan(function: Function, device: Device, homes: Sequence[Device]) -> _Plan:
    function = rewrite(function.without_captures, _without_idle_copy)
    sites = _assign(function, device, homes)
    meetings = _meetings(sites)
    numbers = _rounds(sites, meetings)
    places = {node: (numbers[node], site) for node, site in sites.items()}
    crossing = {x for node in places for x in node.inputs if places.get(x.op) != places[node]}.union(function.outputs)
    constants = [tensor.op for tensor in function.outputs if tensor.op.type == "Const"]
    places |= {node: (0, _Site(_asked(node.device, device), None)) for node in constants}
    groups: dict[int, dict[_Site, list[Operation]]] = {}
    for node, (number, site) in places.items():
        groups.setdefault(number, {}).setdefault(site, []).append(node)
    plan = []
    for _, by_site in sorted(groups.items()):
        parts: dict[_Site, Any] = {site: _cut(function, site, nodes, crossing) for site, nodes in by_site.items()}
        meeting = next((meetings[node] for nodes in by_site.values() for node in nodes if node in meetings), ())
        members = [parts.pop(sites[node]) for node in meeting]
        team = [_Team(members, [tensor for part in members for tensor in part.outputs])] if members else []
        plan.append([*team, *parts.values()])
    return _Plan(function.inputs, plan, function.outputs)


def _cut(function: Function, site: _Site, nodes: Sequence[Operation], crossing: set[SymbolicTensor]) -> _Part:
    if site.driven:
        return _Part(site.task, site.driven, site.driven.inputs, site.driven.outputs)
    constants = dict.fromkeys(x.op for node in nodes for x in node.inputs if x.op.type == "Const")
    inside = constants | dict.fromkeys(nodes)
    inputs = list(dict.fromkeys(x for node in nodes for x in node.inputs if x.op not in inside))
    outputs = [tensor for node in nodes for tensor in node.outputs if tensor in crossing]

    def body(*arguments: Tensor) -> list[Tensor]:
        values = dict(zip(inputs, arguments))
        for node in inside:
            made = execute(node.definition, [values[tensor] for tensor in node.inputs], node.attrs, node.name)
            values.update(zip(node.outputs, made))
        return [values[tensor] for tensor in outputs]

    with using(runtime()):
        return _Part(site.task, trace(body, list(map(plain_spec, inputs)), function.name), inputs, outputs)


def _drive(node: Operation, inputs: Sequence[Any], device: Device) -> Sequence[Tensor]:
    """Makes the decisions of a call, branch or loop here, and calls its bodies."""
    attrs = node.attrs
    if node.type.endswith("While"):
        while calls.is_true(call(attrs["cond"], inputs, device)[0].array):  # type: ignore[attr-defined]
            cancellation.check()
            made = call(attrs["body"], inputs, device)
            inputs = [old if home_of(old) is COMPOSITE else new for old, new in zip(inputs, made)]
        return inputs
    if node.type.endswith("If"):
        return call(attrs["then_branch" if calls.is_true(inputs[0].array) else "else_branch"], inputs[1:], device)
    if node.type.endswith("Case"):
        return call(calls.chosen(attrs["branches"], inputs[0].array), inputs[1:], device)
    return call(attrs["f"], inputs, device)


def _whole(function: Function, inputs: Sequence[Tensor], device: Device) -> Sequence[Tensor]:
    return device.call_whole(function, [part_for(tensor, device) for tensor in inputs])


def _inputs(part: _Part, values: dict[SymbolicTensor, Tensor]) -> list[Tensor]:
    return [values[x] if x in values else x.op.attrs["value"] for x in part.inputs]


def _are_requests(parts: Sequence[Any]) -> bool:
    """Whether each part is one call to a worker, so that they need no threads to run side by side."""
    return all(type(part) is _Part and part.device.is_remote and isinstance(part.body, Function) for part in parts)


def _request(parts: Sequence[Any], values: dict[SymbolicTensor, Tensor], meet: bool) -> list[Sequence[Tensor]]:
    calls = [(part.device, part.body, [part_for(x, part.device) for x in _inputs(part, values)]) for part in parts]
    return parts[0].device.call_each(calls, meet)


def _run(part: _Part | _Team, values: dict[SymbolicTensor, Tensor]) -> Sequence[Tensor]:
    if isinstance(part, _Team):
        if _are_requests(members := part.members):
            results = _request(members, values, meet=True)
        else:
            results = run_together(lambda rank: _run(members[rank], values), len(members))
        return [tensor for outputs in results for tensor in outputs]
    inputs = _inputs(part, values)
    if isinstance(part.body, Operation):
        return _drive(part.body, inputs, part.device)
    return _whole(part.body, inputs, part.device)


def _run_round(parts: Sequence[_Part | _Team], values: dict[SymbolicTensor, Tensor]) -> None:
    """Runs parts side by side. One that fails cancels the others."""
    communicator = collectives.communicator()

    def job(position: int) -> Sequence[Tensor]:
        with collectives.communicating(communicator):
            return _run(parts[position], values)

    if len(parts) == 1:
        results = [_run(parts[0], values)]
    elif communicator.size == 1 and _are_requests(parts):
        results = _request(parts, values, meet=False)
    else:
        results = run_together(job, len(parts))
    for part, outputs in zip(parts, results):
        values.update(zip(part.outputs, outputs))


def call(function: Function, inputs: Sequence[Tensor], device: Device) -> Sequence[Tensor]:
    """Calls a function on `device`. Each result stays where it is made."""
    homes = tuple([task_of(home_of(tensor)) for tensor in inputs if tensor.dtype is dtypes.resource])
    plans = function.derived.setdefault(_plan, {})
    key = device, homes, tuple([each for each in all_devices() if each.is_remote] if function.devices else ())
    if key not in plans:
        if len(plans) >= _PLANS_KEPT:
            plans.clear()
        is_whole = len(_tasks(function, task_of(device), homes)) == 1
        plans[key] = None if is_whole else _plan(function, task_of(device), homes)
    if (plan := plans[key]) is None:
        return _whole(function, inputs, device)
    values = dict(zip(plan.inputs, inputs))
    for parts in plan.rounds:
        _run_round(parts, values)
    return [values[tensor] for tensor in plan.outputs]
