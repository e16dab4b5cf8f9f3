"""Contexts and operations: ops by name, in a model that runs directly or traced."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Self, TypeAlias

from rillet._src.autodiff import functions
from rillet._src.core import dtypes, nest
from rillet._src.core.context import current, execute, runtime, using
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    NotFoundError,
    OpError,
    UnimplementedError,
    invalid,
)
from rillet._src.core.op import Op
from rillet._src.core.shapes import TensorShape
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Spec, dims_of
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.graph import scopes
from rillet._src.graph.function import FuncGraph, Function, plain_spec
from rillet._src.ops import catalog
from rillet._src.runtime.engines import engine_named, tracing_engine
from rillet._src.runtime.passes import after_passes
from rillet._src.runtime.placement import Scoped

Model: TypeAlias = Callable[[Any, list[Tensor]], Sequence[Tensor | None]]

_serials = itertools.count()


class Operation:
    """An op or a registered function, with the inputs and attributes given so far. A context makes it."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.type: str | None = None
        self.name: str | None = None
        self.device: str | None = None
        self._inputs: list[Any] = []
        self._attributes: dict[str, Any] = {}

    def reset(self, type: str, device: str | None = None) -> Self:
        """Drops the inputs and attributes, and makes this the op or function `type`."""
        if self._context.is_tracing and self.name is not None:
            raise FailedPreconditionError.of(f"The traced operation {self.name!r} is named, so it cannot be reset.")
        self._target = self._context.find(type)
        self.type, self.name, self.device, self._inputs, self._attributes = type, None, device, [], {}
        return self

    def set_name(self, name: str) -> Self:
        """Names the node. A traced operation needs this, once, after its type and before all else."""
        self._check_typed()
        if self._context.is_tracing and self.name is not None:
            raise FailedPreconditionError.of(f"The traced operation {self.name!r} cannot be renamed.")
        self.name = name
        return self

    def _check_typed(self) -> None:
        if self.type is None:
            raise FailedPreconditionError.of("The operation has no type yet. Call `reset` first.")

    def _check_open(self) -> None:
        self._check_typed()
        if self._context.is_tracing and self.name is None:
            raise FailedPreconditionError.of(f"A traced {self.type} needs its name first. Call `set_name`.")

    def add_input(self, value: Any) -> Self:
        """Adds the next input: a tensor, or a list of them where the op takes a list."""
        self._check_open()
        for item in nest.listed(value):
            if self._context.is_tracing and isinstance(item, EagerTensor):
                raise invalid(f"A traced {self.type} cannot take the eager {item!r}. Make that a parameter.")
        self._inputs.append(value)
        return self

    def set_attributes(self, **attributes: Any) -> Self:
        self._check_open()
        self._attributes |= attributes
        return self

    def execute(self) -> list[Tensor]:
        """Runs the operation or adds it to the trace, and gives its flat outputs. It can be executed again."""
        self._check_typed()
        if self._context.is_tracing and self.name is None:
            raise invalid(f"A traced {self.type} cannot be executed without a name.")
        with self._context, ExitStack() as stack:
            if self.device:
                stack.enter_context(scopes.device(self.device))
            try:
                bound = self._bind_function() if isinstance(self._target, Function) else self._bind(self._target)
            except (TypeError, ValueError) as error:
                raise invalid(f"{self.type}: {error}") from None
            except OpError as error:
                raise error.within(str(self.type)) from None
            return self._context.dispatch(*bound, self.name)

    def _bind(self, op: Op) -> tuple[Op, list[Tensor], Attrs]:
        if len(self._inputs) != len(op.signature.inputs):
            raise invalid(f"takes {len(op.signature.inputs)} inputs, but got {len(self._inputs)}.")
        inputs, lengths = op.signature.convert(self._inputs)
        return op, inputs, op.bind([tensor.dtype for tensor in inputs], self._attributes | lengths)

    def _bind_function(self) -> tuple[Op, list[Tensor], Attrs]:
        function: Any = self._target if self._context.is_tracing else after_passes(self._target)  # type: ignore[arg-type]
        parameters = function.inputs[: len(function.inputs) - len(function.captures)]
        inputs = [convert_to_tensor(value) for value in self._inputs]
        fits = len(inputs) == len(parameters) and all(
            x.dtype is own.dtype and own.shape.is_compatible_with(x.shape) for x, own in zip(inputs, parameters)
        )
        if not fits or self._attributes:
            taken, given = ([tensor.spec for tensor in side] for side in (parameters, inputs))
            raise invalid(f"takes {taken} and no attributes, but got {given} and {self._attributes}.")
        op, attrs = function.call_op()
        return op, [*inputs, *function.captures], attrs


class Context(Scoped):
    """What a model runs its operations in. Inside `with context`, ordinary ops go there too."""

    is_tracing = False
    functions: dict[str, Function]

    def operation(self, type: str | None = None, device: str | None = None) -> Operation:
        return Operation(self) if type is None else Operation(self).reset(type, device)

    def execute(self, type: str, /, *inputs: Any, name: str | None = None, **attributes: Any) -> list[Tensor]:
        """Builds an operation and executes it."""
        operation = self.operation(type).set_name(name or type).set_attributes(**attributes)
        for value in inputs:
            operation.add_input(value)
        return operation.execute()

    def find(self, type: str) -> Op | Function:
        found = self.functions.get(type) or catalog.find(type)
        if found is None:
            raise NotFoundError.of(f"There is no op or registered function named {type!r}.")
        return found

    def dispatch(self, op: Op, inputs: list[Tensor], attrs: Attrs, name: str | None) -> list[Tensor]:
        try:
            if op.name.endswith("PartitionedCall") and not self.is_tracing:
                return functions.call(attrs["f"], inputs)
            return execute(op, inputs, attrs, name)
        except ValueError as error:  # A graph reports bad shapes that way.
            if isinstance(error, OpError) or not self.is_tracing:
                raise
            raise invalid(str(error)) from None

    def register_function(self, function: Any) -> None:
        """Lets operations call a finalized trace or a concrete function, by its name."""
        function = getattr(function, "function", function)
        if function.name in self.functions or catalog.find(function.name):
            raise AlreadyExistsError.of(f"There is an op or function named {function.name!r} already.")
        self.functions[function.name] = function

    def remove_function(self, name: str) -> None:
        if self.functions.pop(name, None) is None:
            raise NotFoundError.of(f"There is no registered function named {name!r}.")


class ImmediateContext(Context):
    """Runs operations eagerly, under the device scope and executor in force. Functions run on `engine`, if given."""

    def __init__(self, engine: str | None = None) -> None:
        if engine is not None:
            engine_named(engine)
        self.engine, self.functions = engine, {}

    def _scope(self) -> AbstractContextManager[Any]:
        stack = ExitStack()
        if not current.get().context.eager:
            stack.enter_context(using(runtime()))
        if self.engine is not None:
            stack.enter_context(tracing_engine(self.engine))
        return stack


class TracingContext(Context):
    """Records operations as the function `name`. They can call the functions that `parent` has registered."""

    is_tracing = True

    def __init__(self, name: str, parent: Context | None = None) -> None:
        self.functions = parent.functions if parent else {}
        self._graph = FuncGraph(name)
        self._parameters: list[Any] = []

    def _scope(self) -> AbstractContextManager[Any]:
        self._check_open()
        scope = current.get()
        return using(self._graph, scope.tapes if scope.context is self._graph else ())

    def _check_open(self) -> None:
        if self._graph.finalized:
            raise FailedPreconditionError.of(f"The trace {self._graph.name!r} is finalized.")

    def add_parameter(self, dtype: Any, shape: Any = None) -> Tensor:
        """The function's next input. Sizes, or the whole shape, may be `None`."""
        return self._add_parameter(Spec(dtypes.as_dtype(dtype), dims_of(TensorShape(shape))))

    def _add_parameter(self, spec: Spec) -> Tensor:
        self._check_open()
        self._parameters.append(self._graph.placeholder(spec, "parameter"))
        return self._parameters[-1]

    def finalize(self, outputs: Sequence[Tensor]) -> Function:
        """Ends the trace. The outputs may repeat, or be parameters."""
        self._check_open()
        for output in outputs:
            if isinstance(output, EagerTensor):
                raise UnimplementedError.of(f"A trace cannot return the eager {output!r}.")
            if getattr(output, "graph", None) is not self._graph:
                raise invalid(f"{output!r} is not a tensor of the trace {self._graph.name!r}.")
        function = self._graph.finish(self._parameters, outputs)
        self._graph.finalize()
        return function


def run_model(model: Model, context: Context, inputs: Sequence[Any], traced: bool = False) -> list[Tensor | None]:
    """The outputs of `model(context, inputs)`. If `traced`, it becomes a function, which is called by name."""
    with context:
        tensors = [convert_to_tensor(value) for value in inputs]
        if not traced:
            return list(model(context, tensors))
        name = f"model_{next(_serials)}"
        tracer = TracingContext(name, context)
    parameters = [tracer._add_parameter(plain_spec(tensor)) for tensor in tensors]
    with tracer:
        outputs = list(model(tracer, parameters))
    context.register_function(tracer.finalize([output for output in outputs if output is not None]))
    try:
        results = iter(context.execute(name, *tensors))
    finally:
        context.remove_function(name)
    return [None if output is None else next(results) for output in outputs]
