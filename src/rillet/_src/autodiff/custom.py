"""`custom_gradient`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from rillet._src.autodiff.backward import STEP_RULES, Gradients, Recording, Step
from rillet._src.autodiff.values import dense, zeros_like
from rillet._src.core import nest
from rillet._src.core.context import Body, current, using
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.op import composite
from rillet._src.core.scoped import setting
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.core.type_specs import CompositeTensor
from rillet._src.graph.function import as_outputs, fill_outputs, plain_spec, trace
from rillet._src.ops import basic
from rillet._src.ops.variable import Variable, watch_variables

# A gradient is traced along with its function, and may call that function. This is where the nesting stops.
_HIGHEST_TRACED_ORDER = 3
_order = ContextVar("order", default=0)


class custom_gradient:
    """Decorates `f(*args) -> (result, grad_fn)`, so that `grad_fn(*result_gradients)` gives the arguments' gradients.

    If `f` reads trainable variables, `grad_fn` also takes them as `variables=` and returns their gradients second.
    """

    def __new__(cls, f: Callable[..., Any] | None = None) -> Any:
        return cls if f is None else super().__new__(cls)

    def __init__(self, f: Any = None) -> None:
        functools.update_wrapper(self, f, updated=())
        self._function = f

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else custom_gradient(self._function.__get__(instance, owner))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        scope, reads = current.get(), Recording(watch_variables=True)
        if not scope.context.eager and any(map(_wraps_tensor, nest.flatten(args))):
            args = nest.map_structure(lambda x: convert_to_tensor(x) if _wraps_tensor(x) else x, args)
        with using(scope.context, (reads, *scope.tapes)):
            returned, grad_fn = self._function(*args, **kwargs)
            result, outputs = as_outputs(returned)
        leaves = nest.flatten(args)
        variables = [variable for variable in reads.variables.values() if not any(variable is x for x in leaves)]
        variables.sort(key=lambda variable: variable.name)
        if variables and not _takes_variables(grad_fn):
            names = [variable.name for variable in variables]
            raise TypeError(f"The function reads the variables {names}, so its `grad_fn` must take `variables=`.")
        sources = [*leaves, *variables]
        watch_variables([source for source in sources if isinstance(source, Variable)])
        kept = [position for position, source in enumerate(sources) if isinstance(source, Tensor | Variable)]
        inputs = [x.handle if isinstance(x, Variable) else x for x in map(sources.__getitem__, kept)]

        def gradients(*grads: Tensor) -> Gradients:
            of_args, of_variables = grad_fn(*grads, variables=variables) if variables else (grad_fn(*grads), [])
            found = nest.flatten(of_args) if leaves else []
            for what, got, expected in ("arguments", found, leaves), ("variables", of_variables, variables):
                if len(got) != len(expected):
                    raise ValueError(f"`grad_fn` gave {len(got)} gradients for {len(expected)} {what}.")
            found += of_variables
            return [_as_gradient(found[position], sources[position]) for position in kept]

        mark = _mark_eagerly if scope.context.eager else mark_traced
        return fill_outputs(result, mark(outputs, inputs, gradients))


def _wraps_tensor(value: Any) -> bool:
    """Such as a Keras variable. As in TensorFlow, a trace reads it first, so that its gradient is an argument's."""
    return hasattr(value, "__tf_tensor__") and not isinstance(value, Tensor | Variable | CompositeTensor)


def _takes_variables(grad_fn: Callable[..., Any]) -> bool:
    parameters = inspect.signature(grad_fn).parameters
    return "variables" in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def _as_gradient(grad: Any, source: Any) -> Any:
    return grad if grad is None or hasattr(grad, "indices") else convert_to_tensor(grad, dtype_hint=source.dtype)


def _filled(grads: Gradients, outputs: Sequence[Tensor]) -> list[Tensor]:
    return [zeros_like(output) if grad is None else dense(grad) for grad, output in zip(grads, outputs)]


def _mark_eagerly(
    outputs: Sequence[Any], inputs: Sequence[Tensor], gradients: Callable[..., Gradients]
) -> list[Tensor]:
    with using(current.get().context):
        copies = [EagerTensor(y.array, y.dtype) if type(y) is EagerTensor else basic.identity_op(y) for y in outputs]
    tape: Any
    for tape in current.get().tapes:
        tape.record(lambda grads: gradients(*_filled(grads, copies)), inputs, None, copies)
    return copies


def mark_traced(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], gradients: Callable[..., Gradients], closed: bool = False
) -> list[Tensor]:
    """Traces the gradient now, since it may use any tensor of this trace, and a tape may come only after the trace.

    A `closed` trace can take no further inputs, so the gradient itself holds the eager tensors that it uses.
    """
    found: Any = None

    def flat(*grads: Tensor) -> list[Tensor]:
        nonlocal found
        if _order.get() > _HIGHEST_TRACED_ORDER:
            raise LookupError(f"Traced custom gradients nest at most {_HIGHEST_TRACED_ORDER} deep.")
        found, tensors = as_outputs(gradients(*grads))
        return tensors

    try:
        with setting(_order, _order.get() + 1):
            function = trace(flat, [plain_spec(output) for output in outputs], "custom_gradient")
    except Exception as error:  # It matters only if the gradient is asked for.
        function, found = trace(lambda: [], [], "custom_gradient"), error
    backward = function.without_captures
    backward.derived["gradients"] = found
    held = backward.derived["held"] = {
        i: x for i, x in enumerate(function.captures) if closed and type(x) is EagerTensor
    }
    return _marker(outputs, inputs, [x for i, x in enumerate(function.captures) if i not in held], backward=backward)


@composite("_CustomGradient", "*T, *Tin, *Tcaptures -> *T")
def _marker(outputs: list[Tensor], inputs: list[Tensor], captures: list[Tensor], *, backward: Body) -> list[Tensor]:
    """Passes `outputs` on. `backward(*grads, *captures)` gives the gradients of `inputs`."""
    return outputs


def _marker_gradient(step: Step, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
    _, inputs, attrs, outputs = step
    backward = attrs["backward"]
    template = backward.derived["gradients"]
    if isinstance(template, Exception):
        raise template
    captures = list(inputs[len(outputs) + len(attrs["Tin"]) :])
    for position, tensor in backward.derived.get("held", {}).items():
        captures.insert(position, tensor)
    return [None] * len(outputs) + fill_outputs(template, backward.replay([*_filled(grads, outputs), *captures]))


STEP_RULES[_marker.name] = _marker_gradient
