"""Gradients of the nodes that call a function, or one of several.

The backward node runs the function again. What stateful ops gave cannot be computed twice, so if the gradient needs any
of it, the forward node is changed to return that too.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from rillet._src.autodiff.backward import STEP_RULES, Gradients, Step
from rillet._src.autodiff.functions import Derivative, derivative
from rillet._src.autodiff.values import dense, zeros_like
from rillet._src.core import dtypes
from rillet._src.core.context import current
from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Spec
from rillet._src.core.tensor import Tensor
from rillet._src.graph import control_flow
from rillet._src.graph.function import Function, plain_spec, trace
from rillet._src.graph.inference import infer
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.ops import creation, lists


def node_of(step: Step) -> Operation:
    output = step[3][0]
    if not isinstance(output, SymbolicTensor):
        raise LookupError(f"This {step[0].name} ran eagerly, so it has no gradient. Run it inside `function`.")
    return output.op


def present_state(step: Step, grads: Gradients) -> tuple[Step, list[Any]]:
    """A step and its gradients, brought up to date with a node that may have been extended since."""
    _, inputs, _, outputs = step
    if not isinstance(outputs[0], SymbolicTensor):
        return step, list(grads)
    node = outputs[0].op
    by_output = dict(zip(map(id, outputs), grads))
    step = node.definition, [*inputs, *node.inputs[len(inputs) :]], node.attrs, list(node.outputs)
    return step, [by_output.get(id(output)) for output in node.outputs]


def extend(node: Operation, op: Op, attrs: Attrs, inputs: Sequence[Any] = ()) -> None:
    """Changes a node into one with further inputs and outputs."""
    node.definition, node.attrs = op, attrs
    node.inputs += inputs
    specs = infer(op, [tensor.spec for tensor in node.inputs], attrs)
    for index in range(len(node.outputs), len(specs)):
        node.outputs.append(SymbolicTensor(node, index, specs[index].dtype, specs[index]))


def record_residuals(step: Step, count: int) -> None:
    """Lets the tapes in force differentiate the outputs that follow a node's first `count`, for higher orders."""
    op, inputs, attrs, outputs = step
    tape: Any
    for tape in current.get().tapes:
        unseen = [output for output in outputs[count:] if id(output) not in tape.watched]
        if unseen:
            tape.record(op, inputs, attrs, unseen)


def covers(derivative: Derivative, wanted: Sequence[bool]) -> bool:
    return all(has or not want for has, want in zip(derivative.wanted, wanted))


def _branches(attrs: Attrs) -> list[Function]:
    return list(attrs.get("branches") or [attrs[key] for key in ("f", "then_branch", "else_branch") if key in attrs])


def _stand_in(spec: Spec) -> Tensor:
    """A value for the residual of a branch that was not taken."""
    if spec.dtype is dtypes.variant:
        return lists.empty(-1, -1, spec.contents.dtype if spec.contents else dtypes.float32)
    return creation.zeros([size or 0 for size in spec.static_shape.sizes or ()], spec.dtype)


def _with_residuals(derivatives: list[Derivative], taken: int) -> Function:
    """One branch, returning its outputs and then a place for the residuals of every branch."""

    def forward(*inputs: Tensor) -> list[Tensor]:
        results = derivatives[taken].forward.replay(inputs)
        count = len(results) - len(derivatives[taken].residuals)
        outputs = results[:count]
        for index, each in enumerate(derivatives):
            outputs += results[count:] if index == taken else [_stand_in(tensor.spec) for tensor in each.residuals]
        return outputs

    own = derivatives[taken].forward
    function = trace(forward, [plain_spec(tensor) for tensor in own.inputs], own.name)
    function.derived["derivatives"] = derivatives
    return function


def _branches_gradient(step: Step, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
    is_call, is_case = "f" in step[2], "branches" in step[2]
    skipped = 0 if is_call else 1
    wanted = wanted[skipped:]
    branches = _branches(present_state(step, grads)[0][2])
    derivatives = branches[0].derived.get("derivatives")
    if derivatives is None or not covers(derivatives[0], wanted):
        specs = [plain_spec(tensor) for tensor in step[1][skipped:]]
        derivatives = [derivative(function, wanted, specs, recomputing=True) for function in branches]
        if any(each.residuals for each in derivatives):
            node = node_of(step)
            branches = [_with_residuals(derivatives, index) for index in range(len(branches))]
            extend(
                node, *(branches[0].call_op() if is_call else control_flow.branch_op(branches, node.inputs, is_case))
            )
    step, grads = present_state(step, grads)
    _, inputs, _, outputs = step
    start = count = len(outputs) - sum(len(each.residuals) for each in derivatives)
    record_residuals(step, count)
    arguments, parts = inputs[skipped:], []
    for each in derivatives:
        own = slice(start, start := start + len(each.residuals))
        parts.append((each, [*arguments, *outputs[:count], *outputs[own]], [*grads[:count], *grads[own]]))
    if is_call:
        return Derivative.gradients(*parts[0])
    found = [each.backward([grad is not None for grad in seeds]).gradients for each, _, seeds in parts]
    reached = [want and any(grad is not None for grad in column) for want, *column in zip(wanted, *found)]

    def gradients(*part: Any) -> list[Tensor | None]:
        triples = zip(reached, Derivative.gradients(*part), arguments)
        return [None if not used else zeros_like(x) if grad is None else dense(grad) for used, grad, x in triples]

    thunks = [partial(gradients, *part) for part in parts]
    selector = inputs[0]
    if not current.get().context.eager:
        return [None, *control_flow.branch(selector, thunks, is_case, "branch_grad")]
    if is_case:
        return [None, *control_flow.switch_case(selector, thunks)]
    return [
        None,
        *control_flow.cond(selector.shape.num_elements() if selector.ndim else selector, thunks[0], thunks[1]),
    ]


for _name in "StatefulPartitionedCall", "PartitionedCall", "If", "StatelessIf", "Case", "StatelessCase":
    STEP_RULES[_name] = _branches_gradient
