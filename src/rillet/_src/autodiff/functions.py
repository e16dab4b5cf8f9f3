"""Splits a function into a forward function, which also returns residuals, and backward functions that take them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from rillet._src.autodiff.backward import STEP_RULES, Gradients, Recording, backward, reached, steps_of
from rillet._src.autodiff.inlining import inlined
from rillet._src.autodiff.trips import source_of
from rillet._src.autodiff.values import dense, gradient_spec, zeros_like
from rillet._src.core import dtypes, nest, settings
from rillet._src.core.context import current, runtime, using
from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import UNKNOWN, Spec
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.graph import size_values
from rillet._src.graph.function import FuncGraph, Function, fill_outputs, plain_spec, recompute, trace
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.ops import basic, lists
from rillet._src.ops.list_values import TensorList
from rillet._src.ops.variable import variables_of, watch_variables

# A loop keeps these results. It computes others again, which costs less than storing and loading them.
_COSTLY = {"MatMul", "BatchMatMulV2", "Einsum", "Conv2D", "Conv3D", "Tanh", "Sigmoid", "Exp", "Softmax", "Relu"}


class Backward(NamedTuple):
    """Maps seeds, then tensors of the forward graph, to the leaves of `gradients`: one entry for each input."""

    function: Function
    gradients: list[Any]


class _NotKeptError(LookupError):
    """A backward pass needs the result of a stateful op that the forward function does not return."""


class _BackwardGraph(FuncGraph):
    """Captures the forward tensors that are kept, and computes the others again."""

    def __init__(self, derivative: Derivative) -> None:
        super().__init__(f"{derivative.graph.name}_backward")
        self.outer = derivative.graph
        self.derivative: Any = derivative
        self.copies: dict[Operation, list[Tensor]] = {}

    def own(self, tensor: Tensor) -> SymbolicTensor:
        if getattr(tensor, "graph", None) is self.outer:
            with using(self):
                tensor = recompute(tensor, self._kept, self.copies)
        return super().own(tensor)

    def _kept(self, tensor: SymbolicTensor) -> Tensor | None:
        return super().own(tensor) if self.derivative.keeps(tensor) else None

    def execute(self, op: Op, inputs: Sequence[Tensor], attrs: Attrs, name: str | None) -> list[Tensor]:
        if op.name == "Shape" and inputs[0].shape.is_fully_defined():  # Spares a residual.
            return [basic.constant(inputs[0].shape.as_list(), attrs["out_type"])]
        return super().execute(op, inputs, attrs, name)


def _costly_and_varying(graph: FuncGraph, inputs: Sequence[Any], outputs: Sequence[Any]) -> set[Operation]:
    varying = {before.op for before, after in zip(inputs, outputs) if source_of(after) is not before}
    for node in graph.nodes:
        if any(tensor.op in varying for tensor in node.inputs):
            varying.add(node)
    return {node for node in varying if node.type in _COSTLY}


class Derivative:
    """A function's derivative by its `wanted` inputs.

    `forward` gives the function's outputs and then the residuals. With `recomputing`, for a loop's body, these are only
    the results of stateful and costly ops, and a backward function starts again from them and the inputs.
    `order` is how often the result is expected to be differentiated.
    """

    def __init__(
        self, function: Function, wanted: Sequence[bool], specs: Sequence[Spec], recomputing: bool, order: int = 1
    ) -> None:
        self.wanted, self._recomputing = wanted, recomputing
        self._backwards: dict[tuple[int, ...], Backward] = {}
        self._places: dict[int, int] | None = None
        self._refusal = ""  # Why some output has no gradient.
        with using(runtime()):
            self.graph = FuncGraph(f"{function.name}_forward")
        self._inputs = [self.graph.placeholder(spec, "input") for spec in specs]
        self._sources = [tensor for tensor, want in zip(self._inputs, wanted) if want]
        with using(self.graph):
            self._outputs: list[Any] = inlined(function, self._inputs)
        self._worth_keeping = _costly_and_varying(self.graph, self._inputs, self._outputs) if recomputing else None
        at_hand = {id(tensor) for tensor in (*self._inputs, *([] if recomputing else self._outputs))}
        self.residuals: list[Any] = []
        # Other nodes can be run again if a higher order turns out to need more, but these must keep it now.
        has_bodies = any(node.definition.stateful and node.type in STEP_RULES for node in self.graph.nodes)
        rounds = order if has_bodies else 1
        for _ in range(rounds):
            before = len(self._outputs)
            needed = [tensor for tensor in self._all_residuals() if id(tensor) not in at_hand]
            at_hand.update(map(id, needed))
            self.residuals += needed
            self._outputs += needed
        # What only the highest order uses is never differentiated.
        self.tangent_count = before if rounds == order else len(self._outputs)
        places = list(enumerate([*self._inputs, *self._outputs]))
        # A tensor may have several places. The first of an input is itself, and the last of a residual is its own.
        self._places = {id(tensor): place for place, tensor in places + places[: len(specs)]}
        self.forward = whole = self.graph.finish(self._inputs, self._outputs)
        if any(node.type in STEP_RULES for node in self.graph.nodes):  # A later backward pass may change these.
            self.forward = trace(lambda *inputs: inlined(whole, inputs), specs, whole.name)

    def _all_residuals(self) -> list[Any]:
        """What a backward pass from every output needs, or from each that allows one."""
        live = reached(steps_of(self.graph.nodes), self._sources).watched
        every = tuple(id(output) in live for output in self._outputs)
        try:
            backwards = [self.backward(every)]
        except LookupError as error:  # That is an error only if the output at fault gets a gradient.
            backwards, self._refusal = [], str(error)
            for position in [position for position, is_live in enumerate(every) if is_live]:
                with suppress(LookupError):
                    backwards.append(self.backward(tuple(i == position for i in range(len(every)))))
        captures = [tensor for each in backwards for tensor in each.function.captures]
        if self._recomputing:  # A pass from fewer outputs may need other values, if only to shape its zeros.
            taken = [*self._outputs, *(tensor for node in self.graph.nodes for tensor in node.inputs)]
            captures += [x for x in taken if x.op.definition.stateful and x.dtype is not dtypes.resource]
        return list({id(tensor): tensor for tensor in captures if isinstance(tensor, SymbolicTensor)}.values())

    def keeps(self, tensor: SymbolicTensor) -> bool:
        """Whether a backward function is given this forward tensor."""
        node = tensor.op
        if node.type == "Placeholder":
            return True
        if node.definition.stateful:
            if self._places is not None and id(tensor) not in self._places:
                raise _NotKeptError(
                    f"To differentiate a stateful {node.type} twice from outside its function, nest two tapes."
                )
            return True
        # The compiler must see where constants and sizes come from.
        is_size = node.type in size_values.SIZE_OPS and tensor.dtype.is_integer and size_values.is_small(tensor.spec)
        if is_size or node.type == "Const" or (self._worth_keeping is not None and node not in self._worth_keeping):
            return False
        return self._places is None or id(tensor) in self._places

    def backward(self, seeded: Sequence[bool]) -> Backward:
        """The backward function for gradients of these outputs of `forward`."""
        targets = [output for output, is_seeded in zip(self._outputs, seeded) if is_seeded]
        key = tuple(position for position, is_seeded in enumerate(seeded) if is_seeded)
        if key not in self._backwards:
            graph = _BackwardGraph(self)
            seeds = [graph.placeholder(gradient_spec(target.spec), "seed") for target in targets]
            with using(graph):
                found = iter(backward(steps_of(self.graph.nodes), targets, seeds, self._sources))
                gradients = [next(found) if want else None for want in self.wanted]
                leaves = [leaf for leaf in nest.flatten(gradients, expand_composites=True) if leaf is not None]
                self._backwards[key] = Backward(graph.finish(seeds, [dense(leaf) for leaf in leaves]), gradients)
            graph.derivative = None
        return self._backwards[key]

    def places(self, backward: Backward) -> list[int]:
        """Which of the inputs and outputs of `forward`, counted in that order, a backward function takes."""
        assert self._places is not None
        return [self._places[id(tensor)] for tensor in backward.function.captures if id(tensor) in self._places]

    def gradients(self, values: Any, grads: Gradients) -> Gradients:
        """The gradients of the inputs, given the inputs and outputs of a call of `forward` as `values`."""
        assert self._places is not None
        try:
            function, gradients = self.backward([grad is not None for grad in grads])
        except _NotKeptError:  # Zeros make it one of the passes that the residuals were chosen for.
            seeded = {position for position, grad in enumerate(grads) if grad is not None}
            key = next(filter(seeded.issubset, self._backwards), None)
            if key is None:
                if self._refusal:
                    raise LookupError(self._refusal) from None
                raise
            pairs = enumerate(zip(grads, values[len(self._inputs) :]))
            grads = [zeros_like(output) if grad is None and i in key else grad for i, (grad, output) in pairs]
            function, gradients = self._backwards[key]
        kept = [values[self._places[id(x)]] if id(x) in self._places else x for x in function.captures]
        arguments = [*(dense(grad) for grad in grads if grad is not None), *kept]
        eager = current.get().context.eager
        return fill_outputs(gradients, _call_densely(function, arguments) if eager else function.replay(arguments))


def derivative(
    function: Function, wanted: Sequence[bool], specs: Sequence[Spec], recomputing: bool, order: int = 1
) -> Derivative:
    key = (
        Derivative,
        recomputing,
        order,
        *wanted,
        *[(spec.dims, spec.contents and spec.contents.dims) for spec in specs],
    )
    if key not in function.derived:
        function.derived[key] = Derivative(function, wanted, specs, recomputing, order)
    return function.derived[key]


def _call_densely(function: Function, inputs: Sequence[Any]) -> list[Tensor]:
    """Passes the lists that native code made as the tensors that they are, since only then are their users native."""
    found = {i: x.array[()] for i, x in enumerate(inputs) if x.dtype is dtypes.variant and not x.array.ndim}
    found = {i: items for i, items in found.items() if isinstance(items, TensorList) and items.is_stacked}
    if not found:
        return call(function, inputs)
    inputs = [lists.stack(x, -1, element_dtype=found[i].dtype) if i in found else x for i, x in enumerate(inputs)]
    key = _call_densely, *[(i, inputs[i].dtype, inputs[i].array.ndim) for i in found]
    if key not in function.derived:

        def of_stacks(*tensors: Tensor) -> list[Tensor]:
            return function.replay([lists.from_tensor(x, -1) if i in found else x for i, x in enumerate(tensors)])

        specs = list(map(plain_spec, function.inputs))
        for i in found:
            specs[i] = Spec(inputs[i].dtype, [UNKNOWN] * inputs[i].array.ndim)
        function.derived[key] = trace(of_stacks, specs, function.name)
    return call(function.derived[key], inputs)


def _run(function: Function, inputs: Sequence[Any]) -> list[Tensor]:
    context: Any = current.get().context  # An eager one, which chooses the engine.
    arrays = [tensor.array for tensor in inputs if type(tensor) is EagerTensor]
    if len(arrays) != len(inputs) or not context.immediate or (settings.has_workers and function.devices):
        op, attrs = function.call_op()
        return context.execute(op, inputs, attrs, None)
    with using(runtime()):
        results = context.call(function, arrays)
    return [EagerTensor(array, output.dtype.base_dtype) for array, output in zip(results, function.outputs)]


def call(function: Function, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Calls a function so that the tapes in force can differentiate it. `inputs` includes the captures."""
    scope = current.get()
    tapes: Any = scope.tapes
    if tapes:
        watch_variables(variables_of(inputs))
    wanted = [any(id(tensor) in tape.watched for tape in tapes) for tensor in inputs] if tapes else []
    if not scope.context.eager:
        if not any(wanted):
            return function.call(inputs)
        # The compiler would inline it anyway, and this way no residual is stored or computed twice.
        return [basic.identity_op(output) for output in inlined(function, inputs)]
    if not any(wanted) or not any(output.dtype in dtypes.DIFFERENTIABLE for output in function.outputs):
        return _run(function, inputs)
    # A file may not say what a function's handles hold.
    specs = [plain_spec(x if x.dtype is dtypes.resource else own) for x, own in zip(inputs, function.inputs)]
    split = derivative(function, wanted, specs, recomputing=False, order=len(tapes))
    outputs = _run(split.forward, inputs)
    values = [*inputs, *outputs]
    for tape in tapes:
        shown = outputs if isinstance(tape, Recording) else outputs[: split.tangent_count]
        tape.record(lambda grads: split.gradients(values, grads), inputs, None, shown)
    return outputs[: len(function.outputs)]
