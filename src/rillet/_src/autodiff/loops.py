"""The gradient of `While`.

The forward node is changed to keep, in tensor lists, what each iteration started from and what its stateful and costly
ops gave. The backward loop goes through those in reverse, computing the rest of each iteration again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rillet._src.autodiff.backward import STEP_RULES, Gradients, Step, reached, steps_of
from rillet._src.autodiff.control_flow import covers, extend, node_of, present_state, record_residuals
from rillet._src.autodiff.functions import Derivative, derivative
from rillet._src.autodiff.trips import source_of, trip_count, unchanged_by, writes
from rillet._src.autodiff.values import add, dense, gradient_spec, zeros_like
from rillet._src.core import dtypes
from rillet._src.core.context import current, using
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.tensor import Tensor
from rillet._src.graph.control_flow import loop, loop_op
from rillet._src.graph.function import Function, plain_spec, trace
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.graph.tensor_array import encoded
from rillet._src.ops import calls, creation, lists, shaping, variables


class _History(NamedTuple):
    """The loop variables that follow the original ones: a counter, then one for each of `constant` and of `listed`.

    Both name places among the inputs and outputs of the derivative's forward function.
    The trip count comes last, if it is known.
    """

    derivative: Derivative
    constant: list[int]  # Reads of variables that the loop does not write, which are made once, before it.
    listed: list[int]
    is_counted: bool


def _spread(body: Function, wanted: Sequence[bool]) -> list[bool]:
    """The loop variables that depend on the wanted ones after any number of iterations."""
    while True:
        live = reached(steps_of(body.nodes), [x for x, want in zip(body.inputs, wanted) if want]).watched
        wider = [want or id(after) in live for want, after in zip(wanted, body.outputs)]
        if wider == wanted:
            return wider
        wanted = wider


def _carried(split: Derivative, grads: Gradients) -> tuple[list[bool], list[int]]:
    """The changing loop variables that get a gradient in some iteration, and the places that those need."""
    unchanged = unchanged_by(split.forward)
    carried = [grad is not None and want and not same for grad, want, same in zip(grads, split.wanted, unchanged)]
    while True:
        backward = split.backward(carried)
        wider = [
            has or (grad is not None and not same) for has, grad, same in zip(carried, backward.gradients, unchanged)
        ]
        if wider == carried:
            break
        carried = wider
    # Where no gradient arrives, the value shapes the zeros.
    shaped = [i for i, grad in enumerate(backward.gradients) if carried[i] and grad is None]
    places = {*split.places(backward), *shaped}
    return carried, sorted(place for place in places if place >= len(unchanged) or not unchanged[place])


def _keep_history(node: Operation, inputs: Sequence[Tensor], split: Derivative, places: list[int]) -> None:
    """Extends a `While` node, so that it keeps the values at these places."""
    cond, forward, graph = node.attrs["cond"], split.forward, node.graph
    inner, count = [*forward.inputs, *forward.outputs], len(forward.inputs)
    handles = {id(x): outer for x, outer, same in zip(forward.inputs, inputs, unchanged_by(forward)) if same}
    reads = {p: id(source_of(inner[p].op.inputs[0])) for p in places if inner[p].op.type == "ReadVariableOp"}
    constant = [] if writes(forward) or writes(cond) else [p for p, handle in reads.items() if handle in handles]
    listed = [place for place in places if place not in constant]
    with using(graph, current.get().tapes), graph.inserting_before(node):
        extra = [convert_to_tensor(0), *(variables.read(handles[reads[p]], dtype=inner[p].dtype) for p in constant)]
        with using(graph):
            trips = trip_count(cond, forward, inputs) if listed else None
        for place in listed:
            shape, dtype = encoded(inner[place].shape), inner[place].dtype
            extra.append(lists.empty(shape, -1, dtype) if trips is None else lists.reserve(shape, trips, dtype))
        extra += [] if trips is None else [trips]

    def body(*tensors: Tensor) -> list[Tensor]:
        values = [*tensors[:count], *forward.replay(tensors[:count])]
        counter, first_list = tensors[count], count + 1 + len(constant)
        rest = tensors[first_list + len(listed) :]
        pairs = zip(tensors[first_list:], map(values.__getitem__, listed))
        stored = [lists.push_back(kept, x) if trips is None else lists.set_item(kept, counter, x) for kept, x in pairs]
        return [*values[count : 2 * count], counter + 1, *tensors[count + 1 : first_list], *stored, *rest]

    def proceeds(*tensors: Tensor) -> list[Tensor]:
        # A rehearsal of the loop may round differently, so its count is what holds.
        return cond.replay(tensors[:count]) if trips is None else [tensors[count] < tensors[-1]]

    specs = [plain_spec(tensor) for tensor in (*forward.inputs, *extra)]
    new_body = trace(body, specs, forward.name)
    new_body.derived["history"] = _History(split, constant, listed, trips is not None)
    extend(node, *loop_op(trace(proceeds, specs, cond.name), new_body), extra)


def _no_gradient_yet(tensor: Tensor) -> Tensor:
    contents = tensor.spec.contents
    if tensor.dtype is dtypes.variant and contents is not None:
        return lists.reserve(encoded(contents.static_shape), lists.length(tensor), contents.dtype)
    spec = gradient_spec(tensor.spec)
    if spec.dtype is not dtypes.variant and spec.static_shape.is_fully_defined():
        return creation.zeros(spec.static_shape, spec.dtype)
    return zeros_like(tensor)


def _accumulate(total: Tensor, grad: Any) -> Tensor:
    node = grad.op if isinstance(grad, SymbolicTensor) else None
    if node and node.type == "TensorListSetItem" and node.inputs[0].op.type == "TensorListReserve":
        # The gradient of reading one element. Adding it as a whole list would take quadratic time.
        _, index, item = node.inputs
        return lists.set_item(
            total, index, dense(add(lists.get_item(total, index, shaping.shape(item), item.dtype), item))
        )
    return dense(add(total, grad))


def _run_backward(history: _History, step: Step, grads: Gradients, carried: list[bool]) -> Gradients:
    split, (_, inputs, _, outputs) = history.derivative, step
    inner, count = [*split.forward.inputs, *split.forward.outputs], len(carried)
    unchanged, found = unchanged_by(split.forward), split.backward(carried).gradients
    moving = [i for i in range(count) if carried[i] or (unchanged[i] and found[i] is not None)]
    kept = dict(zip(history.listed, outputs[count + 1 + len(history.constant) :]))

    trips = inputs[count + 1 + len(history.constant) + len(kept)] if history.is_counted else outputs[count]

    def body(done: Tensor, *totals: Tensor) -> list[Tensor]:
        iteration, before = trips - 1 - done, dict(zip(moving, totals))
        values = dict(enumerate(inputs[:count])) | dict(zip(history.constant, inputs[count + 1 :]))
        for place, stored in kept.items():
            values[place] = lists.get_item(stored, iteration, encoded(inner[place].shape), inner[place].dtype)
        after = split.gradients(values, [before[i] if carried[i] else None for i in range(count)])
        results = [done + 1]
        for i in moving:
            if carried[i]:
                results.append(_no_gradient_yet(values[i]) if after[i] is None else dense(after[i]))
            else:
                results.append(_accumulate(before[i], after[i]))
        return results

    ends = [inputs[i] if unchanged[i] else outputs[i] for i in moving]
    start = [_no_gradient_yet(end) if grads[i] is None else dense(grads[i]) for i, end in zip(moving, ends)]
    specs = [plain_spec(outputs[count]), *(gradient_spec(inner[i].spec) for i in moving)]
    _, *totals = loop(lambda done, *_: done < trips, body, [convert_to_tensor(0), *start], specs, "while_grad")
    results = dict(zip(moving, totals))
    return [results.get(i, grads[i] if unchanged[i] else None) for i in range(count)]


def _record_reads(history: _History, inputs: Sequence[Any]) -> None:
    """Shows the reads that were put before the loop to the tapes that were not in force then."""
    forward = history.derivative.forward
    inner, handles = [*forward.inputs, *forward.outputs], dict(zip(map(id, forward.inputs), inputs))
    tape: Any
    for place, value in zip(history.constant, inputs[len(forward.inputs) + 1 :]):
        for tape in current.get().tapes:
            if id(value) not in tape.watched:
                handle = handles[id(source_of(inner[place].op.inputs[0]))]
                tape.record(variables.read, [handle], value.op.attrs, [value])


def _while_gradient(step: Step, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
    node = node_of(step)
    step, grads = present_state(step, grads)
    _, inputs, attrs, outputs = step
    body, wanted = attrs["body"], [*wanted, *[False] * (len(inputs) - len(wanted))]
    history = body.derived.get("history")
    if history is not None:
        count = len(history.derivative.wanted)
        usable = covers(history.derivative, wanted) and all(grad is None for grad in grads[count:])
        if not usable or not {*history.constant, *history.listed}.issuperset(_carried(history.derivative, grads)[1]):
            history = None
    if history is None:
        specs = [plain_spec(x if same else y) for x, y, same in zip(inputs, outputs, unchanged_by(body))]
        split = derivative(body, _spread(body, wanted), specs, recomputing=True)
        _keep_history(node, inputs, split, _carried(split, grads)[1])
        step, grads = present_state(step, grads)
        history = node.attrs["body"].derived["history"]
    _record_reads(history, step[1])
    record_residuals(step, len(history.derivative.wanted))
    return _run_backward(history, step, grads, _carried(history.derivative, grads)[0])


STEP_RULES.update(dict.fromkeys([calls.stateful_while.name, calls.stateless_while.name], _while_gradient))
