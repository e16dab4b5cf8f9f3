"""The backward pass, which tapes, `gradients` of graphs and the derivatives of functions all share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any, TypeAlias

from rillet._src.autodiff.registry import REGISTERED, EagerOperation, filed_gradient, gradient_name
from rillet._src.autodiff.values import Gradient, add, dense, gradient_spec, ones_like, zeros_like
from rillet._src.core import nest
from rillet._src.core.attributes import Bools, DTypes
from rillet._src.core.context import Body, current, using
from rillet._src.core.dtypes import DIFFERENTIABLE, resource
from rillet._src.core.op import Op, composite
from rillet._src.core.shapes import NotStaticError
from rillet._src.core.signature import Attrs, regroup
from rillet._src.core.specs import Spec
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.graph.function import plain_spec, trace
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.ops import catalog
from rillet._src.ops.variables import READERS, read

# `(op, inputs, attrs, outputs)`, or `(rule, inputs, None, outputs)` where `rule(grads)` gives the inputs' gradients.
Step: TypeAlias = tuple[Any, Sequence[Tensor], Any, Sequence[Tensor]]
Gradients: TypeAlias = Sequence[Gradient | None]

# Rules `(step, grads, wanted)` for ops that must tell a missing gradient from a zero, by op name.
STEP_RULES: dict[str, Callable[[Step, Gradients, Sequence[bool]], Gradients]] = {}
_KEEPS_SLICES = ("ReadVariableOp", "Identity", "Cast", "Neg")
# Their last output matters only to second derivatives, so their rules get `None` for it rather than costly zeros.
_TAKES_NONE = ("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits", "CTCLoss", "CTCLossV2")


class Recording:
    """The steps that depend on watched tensors. Tensors are told apart by identity."""

    def __init__(self, watch_variables: bool = False) -> None:
        self.steps: list[Step] = []
        self.watched: dict[int, Tensor] = {}
        self.variables: dict[int, Any] = {}
        self.roots: set[int] = set()  # Those watched for their own sake.
        self.watches_variables = watch_variables

    def watch(self, tensor: Tensor) -> None:
        if tensor.dtype in DIFFERENTIABLE:
            self.watched[id(tensor)] = tensor
            self.roots.add(id(tensor))

    def watch_variable(self, variable: Any) -> None:
        handle = variable._handle
        self.variables.setdefault(id(handle), variable)
        if variable._dtype in DIFFERENTIABLE:
            self.watched[id(handle)] = handle
            self.roots.add(id(handle))

    def note_read(self, variable: Any) -> None:
        if self.watches_variables and variable._trainable:
            self.watch_variable(variable)

    def record(self, op: Any, inputs: Sequence[Tensor], attrs: Attrs | None, outputs: Sequence[Tensor]) -> None:
        watched = self.watched
        for tensor in inputs:
            if id(tensor) in watched:
                if attrs is None or op.differentiable or is_differentiable(op, outputs):
                    self.steps.append((op, inputs, attrs, outputs))
                    for output in outputs:
                        if output.dtype in DIFFERENTIABLE:
                            watched[id(output)] = output
                return


def is_differentiable(op: Op, outputs: Sequence[Tensor]) -> bool:
    return op.differentiable or gradient_name(op, outputs) != op.name


def steps_of(nodes: Iterable[Operation]) -> list[Step]:
    return [(node.definition, list(node.inputs), node.attrs, list(node.outputs)) for node in nodes]


def reached(steps: Iterable[Step], sources: Iterable[Tensor]) -> Recording:
    """The part of `steps` that depends on `sources`."""
    recording = Recording()
    for source in sources:
        recording.watch(source)
    for step in steps:
        recording.record(*step)
    return recording


def backward(
    steps: Iterable[Step], targets: Sequence[Tensor], seeds: Gradients, sources: Sequence[Tensor]
) -> list[Gradient | None]:
    """The gradient of each source, or `None` where none arrives. A seed of `None` is ones.

    A variable takes part as its handle. `steps` are in the order in which they ran.
    """
    return pull_back(reached(steps, sources), targets, seeds, sources)


def pull_back(
    recording: Recording, targets: Sequence[Tensor], seeds: Gradients, sources: Sequence[Tensor]
) -> list[Gradient | None]:
    """`backward`, for a recording of just what depends on the sources. It uses up the steps."""
    path, live = recording.steps, recording.watched
    kept = set(map(id, sources))
    totals: dict[int, Gradient] = {}
    done: dict[int, Gradient] = {}
    tensors: Sequence[Tensor] = targets
    arriving: Any = [
        seed if seed is not None or id(target) not in live else ones_like(target)
        for target, seed in zip(targets, seeds, strict=True)
    ]
    while True:
        for tensor, grad in zip(tensors, arriving):
            if (key := id(tensor)) in live:
                if type(grad) is FunctionType:  # A rule leaves a costly gradient until it is known to be wanted.
                    grad = grad()
                if grad is not None:
                    totals[key] = add(totals[key], grad) if key in totals else grad
        if not path:
            return [done.get(key, totals.get(key)) for key in map(id, sources)]
        op, tensors, attrs, outputs = step = path.pop()
        if len(outputs) == 1 and type(grad := totals.get(key := id(outputs[0]))) is EagerTensor and key not in kept:
            # The usual case of what follows, for which an eager step would mostly be overhead.
            if op is read:
                arriving = (totals.pop(key),)
                continue
            if attrs is not None and op.has_simple_gradient and not REGISTERED and type(outputs[0]) is EagerTensor:
                arriving = op.gradient_rule(totals.pop(key), outputs[0], *tensors, **attrs.keywords)
                arriving = arriving if type(arriving) is tuple else (arriving,)
                continue
        arriving = grads = [totals.pop(id(output), None) for output in outputs]
        found = {id(output): grad for output, grad in zip(outputs, grads) if grad is not None}
        done.update((key, found[key]) for key in kept.intersection(found))
        if found and op is not read:
            arriving = step_gradients(step, grads, [id(tensor) in live for tensor in tensors])


def step_gradients(step: Step, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
    op, inputs, attrs, outputs = step
    if attrs is None:
        return op(grads)
    if REGISTERED or type(outputs[0]) is not EagerTensor:
        name = gradient_name(op, outputs)
        if name != op.name or name in REGISTERED:
            return _by_name(name, step, grads, wanted)
        if op.holds_objects and (filed := filed_gradient(attrs.get("f"))):
            return filed.replay([*inputs, *map(_or_zeros, grads, outputs)])
    if op.holds_objects and op.name in STEP_RULES:
        return STEP_RULES[op.name](step, grads, wanted)
    try:
        return _by_rule(step, grads, wanted) if op.gradient_rule else _by_body(op, inputs, attrs, grads, wanted)
    except NotStaticError:
        if current.get().context.eager or (op.stateful and op.name not in READERS):
            raise
        return _defer(step, grads, wanted)


def _by_name(name: str, step: Step, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
    """Uses a gradient that a user registered, or that of another op."""
    op, inputs, attrs, outputs = step
    if name not in REGISTERED:
        other = catalog.find(name)
        if other is None:
            raise LookupError(
                f"A {op.name} node asks for the gradient {name!r}, which is neither saved nor registered."
            )
        if not other.differentiable:
            return []
        given = {key: value for key, value in attrs.items() if key in other.signature.kinds}
        step = other, inputs, other.bind(attrs.input_dtypes, given), outputs
        return _by_rule(step, grads, wanted) if other.gradient_rule else _by_body(*step[:3], grads, wanted)
    rule = REGISTERED[name]
    if rule is None:
        return []
    node = outputs[0].op if isinstance(outputs[0], SymbolicTensor) else EagerOperation(op.name, inputs, attrs, outputs)
    found = rule(node, *map(_or_zeros, grads, outputs))
    found = nest.listed(found)
    if len(found) != len(inputs):
        raise ValueError(f"The gradient {name!r} gave {len(found)} gradients for {len(inputs)} inputs.")
    return found


def _by_rule(step: Step, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
    op, inputs, attrs, outputs = step
    signature = op.signature
    if signature.single_output:
        grad: Any = grads[0] if isinstance(grads[0], Tensor) or op.name in _KEEPS_SLICES else dense(grads[0])
        output: Any = outputs[0]
    else:
        spared = op.name in _TAKES_NONE
        filled = [None if spared and grad is None else _or_zeros(grad, output) for grad, output in zip(grads, outputs)]
        grad, output = (regroup(signature.outputs, flat, attrs) for flat in (filled, outputs))
        if len(signature.outputs) == 1:
            grad, output = grad[0], output[0]
    arguments = regroup(signature.inputs, inputs, attrs) if signature.has_input_lists else inputs
    results = op.gradient_rule(grad, output, *arguments, **attrs.keywords)
    if type(results) is not tuple:
        results = (results,)
    if signature.has_input_lists:
        groups = zip(results, regroup(signature.inputs, wanted, attrs, always_lists=True), signature.inputs)
        results = [item for result, wants, arg in groups for item in _spread(result, wants, arg.is_list)]
    return [(result() if callable(result) else result) if want else None for result, want in zip(results, wanted)]


def _spread(result: Any, wanted: Sequence[bool], is_list: bool) -> Sequence[Any]:
    """What a rule gives for one input, as one entry for each of that input's tensors."""
    if not is_list:
        return [result]
    if result is None or not any(wanted):
        return [None] * len(wanted)
    return result() if callable(result) else result


def _or_zeros(grad: Gradient | None, output: Tensor) -> Tensor | None:
    if grad is not None:
        return dense(grad)
    return zeros_like(output) if output.dtype in DIFFERENTIABLE and output.dtype is not resource else None


def _by_body(op: Op, inputs: Sequence[Tensor], attrs: Attrs, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
    """Differentiates a composite by running its body again. The compiler merges the repeat with the original."""
    if not op.composite or (op.stateful and op.name not in READERS):
        raise LookupError(
            f"{op.name} has no gradient. Keep it out of the way with `stop_gradient` or `custom_gradient`."
        )
    sources = list({id(tensor): tensor for tensor, want in zip(inputs, wanted) if want}.values())
    recording, scope = reached((), sources), current.get()
    with using(scope.context, (recording, *scope.tapes)):
        outputs = op.expand(inputs, attrs)
    seeded = [position for position, grad in enumerate(grads) if grad is not None]
    found = backward(recording.steps, [outputs[i] for i in seeded], [grads[i] for i in seeded], sources)
    unclaimed = dict(zip(map(id, sources), found))  # A tensor that is passed twice gets its total once.
    return [unclaimed.pop(id(tensor), None) for tensor in inputs]


def _defer(step: Step, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
    """Leaves the gradient to the compiler, which knows every rank and axis."""
    op, inputs, attrs, _ = step
    function = trace(
        lambda *x: current.get().context.execute(op, x, attrs, None), list(map(plain_spec, inputs)), op.name
    )
    found = iter(
        _deferred(
            inputs,
            [dense(grad) for grad in grads if grad is not None],
            f=function,
            seeded=[grad is not None for grad in grads],
            wanted=wanted,
            Tout=[gradient_spec(tensor.spec).dtype for tensor, want in zip(inputs, wanted) if want],
        )
    )
    return [next(found) if want else None for want in wanted]


@composite("_Gradient", "*Tin, *Tgrads -> *Tout")
def _deferred(
    inputs: list[Tensor], grads: list[Tensor], *, f: Body, seeded: Bools, wanted: Bools, Tout: DTypes
) -> list[Tensor]:
    """The gradients of the wanted inputs of the one node in `f`."""
    node = f.graph.nodes[-1]  # type: ignore[attr-defined]
    op, attrs = node.definition, node.attrs

    def gradients(*tensors: Tensor) -> list[Tensor]:
        own, remaining = tensors[: len(inputs)], iter(tensors[len(inputs) :])
        seeds = [next(remaining) if is_seeded else None for is_seeded in seeded]
        if op.gradient_rule:
            found = _by_rule((op, own, attrs, current.get().context.execute(op, own, attrs, None)), seeds, wanted)
        else:
            found = _by_body(op, own, attrs, seeds, wanted)
        triples = zip(own, [*found, *[None] * len(own)], wanted)
        return [zeros_like(tensor) if grad is None else dense(grad) for tensor, grad, want in triples if want]

    # Traced first, since steps need distinct tensors and a compiler may give one object for equal values.
    function = trace(gradients, [tensor.spec for tensor in (*inputs, *grads)], "gradient")
    return function.replay([*inputs, *grads, *function.captures])


@_deferred.shape
def _deferred_shape(inputs: list[Spec], grads: list[Spec], *, wanted: Bools, **_: Any) -> list[Spec]:
    return [gradient_spec(spec) for spec, want in zip(inputs, wanted) if want]
