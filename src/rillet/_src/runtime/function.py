"""`function`: traces a Python function for each kind of argument, and runs the traces compiled."""

from __future__ import annotations

import copy
import functools
import inspect
import re
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rillet._src.autograph.conversion import call_converted, request
from rillet._src.core import monitoring, nest, replicas, settings
from rillet._src.core.context import current, using
from rillet._src.core.sharing import Lock
from rillet._src.core.specs import Spec
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.core.type_specs import DenseSpec, TensorSpec, TypeSpec
from rillet._src.graph.function import FuncGraph, as_outputs, fill_outputs
from rillet._src.ops import basic
from rillet._src.ops.variable import Variable, VariableSpec
from rillet._src.runtime.concrete import ArgumentError, ConcreteFunction
from rillet._src.runtime.quick import QuickCallable, forgetter
from rillet._src.runtime.trace_types import Constant, skeleton, type_of

_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)
_FUNCTIONS: weakref.WeakSet[PolymorphicFunction] = weakref.WeakSet()


class _TopGraph(FuncGraph):
    """The graph of a traced Python function. It sees which variables are made and used."""

    def __init__(self, name: str, may_create: bool) -> None:
        super().__init__(name)
        self.may_create, self.has_created = may_create, False
        self.used: set[int] = set()

    def note_created(self, variable: Any) -> None:
        if not self.may_create:
            raise ValueError(
                f"`{self.name}` makes the variable {variable.name!r} each time it is traced. "
                "Make variables outside of a traced function, or only on its first call."
            )
        self.has_created = True

    def note_used(self, variable: Any) -> None:
        self.used.add(id(variable))
        super().note_used(variable)


class _Trace(NamedTuple):
    concrete: ConcreteFunction
    specs: list[TypeSpec]
    # For each variable argument: its handle if the body also reached it in another way, else `None`.
    pinned: list[Tensor | None]

    def covers(self, specs: list[TypeSpec]) -> bool:
        return all(spec.is_subtype_of(own) for spec, own in zip(specs, self.specs))

    def suits(self, specs: list[TypeSpec], handles: list[Tensor | None]) -> bool:
        if not self.covers(specs):
            return False
        captures = self.concrete.function.captures
        for handle, pinned in zip(handles, self.pinned):
            if handle is not pinned and (pinned is not None or any(handle is capture for capture in captures)):
                return False
        context = current.get().context
        for graph in {capture.graph for capture in captures if not isinstance(capture, EagerTensor)}:  # type: ignore[attr-defined]
            if graph is not context and not (isinstance(context, FuncGraph) and context.is_inside(graph)):
                return False
        return True


class _HasTraces(QuickCallable):
    """A function that chooses among concrete ones. Outside of checkpoints, those are its children."""

    def _list_all_concrete_functions(self) -> list[ConcreteFunction]:
        raise NotImplementedError

    def _trackable_children(self, save_type: Any = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        if getattr(save_type, "value", save_type) == "checkpoint":
            return super()._trackable_children(save_type, **kwargs)
        return {f"trace_{number}": each for number, each in enumerate(self._list_all_concrete_functions())}


class PolymorphicFunction(_HasTraces):
    """What `function` returns."""

    def __init__(
        self,
        python_function: Callable[..., Any],
        input_signature: Sequence[Any] | None = None,
        reduce_retracing: bool = False,
        signature: inspect.Signature | None = None,
        autograph: bool = True,
    ) -> None:
        attributes = getattr(python_function, "__dict__", {})  # Such as the variables of a module.
        vars(self).update({name: value for name, value in attributes.items() if not name.startswith("_")})
        super().__init__()
        self.__name__ = type(python_function).__name__
        functools.update_wrapper(self, python_function, updated=())
        self.python_function, self._reduce_retracing = python_function, reduce_retracing
        self._autograph = autograph
        if autograph:
            request(python_function)
        self.input_signature = None if input_signature is None else tuple(input_signature)
        try:
            self._signature = signature or inspect.signature(python_function)
        except ValueError:
            self._signature = _ANY_ARGUMENTS
        self._traces: dict[Any, list[_Trace]] = {}
        self._counts = {"traces": 0}  # In a dict, since a copy of this object must share it.
        self._methods: dict[int, PolymorphicFunction] = {}
        self._lock = Lock()
        _FUNCTIONS.add(self)

    def __get__(self, instance: Any, owner: Any = None) -> PolymorphicFunction:
        """As a method, it has separate traces for each instance, which go when the instance does."""
        method = self._methods.get(id(instance))
        if method is not None and method._calls:
            return method
        if instance is None:
            return self
        # Until it has been traced, this may be all that refers to the instance, as in `Model().predict(x)`.
        holder: Any = copy.copy(method or self._bind(instance))
        holder._instance = instance
        return holder

    def _bind(self, instance: Any) -> PolymorphicFunction:
        unbound, methods, key = self.python_function, self._methods, id(instance)
        signature = (
            inspect.signature(functools.partial(unbound, None)) if self._signature is not _ANY_ARGUMENTS else None
        )
        try:
            reference = weakref.ref(instance, lambda _: methods.pop(key, None))
        except TypeError:
            return PolymorphicFunction(
                functools.partial(unbound, instance),
                self.input_signature,
                self._reduce_retracing,
                None,
                self._autograph,
            )

        @functools.wraps(unbound)
        def bound(*args: Any, **kwargs: Any) -> Any:
            if reference() is None:
                raise ReferenceError(f"Cannot trace the method `{bound.__name__}` again: its object no longer exists.")
            return unbound(reference(), *args, **kwargs)

        vars(bound).update(_method_of=(self, reference), __signature__=signature)
        return methods.setdefault(
            key, PolymorphicFunction(bound, self.input_signature, self._reduce_retracing, signature, self._autograph)
        )

    def _decorate(self, decorator: Callable[[Any], Any]) -> None:
        """Wraps the Python function in place. Sonnet enters a module's name scope in this way."""
        if self._traces or self._methods:
            raise ValueError(f"`{self.__name__}` is in use already, so it cannot be decorated.")
        self.python_function = decorator(self.python_function)

    def __copy__(self) -> PolymorphicFunction:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts with no traces, since they hold the original's variables."""
        function = self.python_function
        if hasattr(function, "_method_of"):
            unbound, reference = function._method_of
            return _method, (unbound, reference())
        path = getattr(self, "__qualname__", "")
        if inspect.isfunction(function) and _find(self.__module__, path) is self:
            function.__qualname__ = f"{path}.python_function"  # Pickle looks it up by name, and this has taken that.
        return PolymorphicFunction, (function, self.input_signature, self._reduce_retracing, None, self._autograph)

    def _call_slowly(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if settings.functions_run_eagerly and current.get().context.eager:
            return self.python_function(*args, **kwargs)
        return super()._call_slowly(args, kwargs)

    def _resolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[ConcreteFunction, list[Any]]:
        bound = self._bind_arguments(args, kwargs)
        if self.input_signature is not None:
            concrete, _ = self._specialize(self._bind_arguments(self.input_signature, {}))
            return concrete, concrete._match(bound.args, bound.kwargs)
        return self._specialize(bound)

    def _bind_arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            what = "`input_signature` does" if args is self.input_signature else "arguments do"
            raise TypeError(f"The {what} not fit {self.__name__}{self._signature}: {error}.") from None
        bound.apply_defaults()
        return bound

    def _specialize(self, bound: inspect.BoundArguments) -> tuple[ConcreteFunction, list[Any]]:
        """The most specific trace that suits these arguments, made now if there is none, and its inputs."""
        arguments = bound.args, bound.kwargs
        leaves = nest.flatten(arguments)
        types = [type_of(leaf) for leaf in leaves]
        specs = [each for each in types if isinstance(each, TypeSpec)]
        values = nest.flatten(
            [x for x, each in zip(leaves, types) if isinstance(each, TypeSpec)], expand_composites=True
        )
        variables = [value for value in values if isinstance(value, Variable | VariableSpec)]
        handles = [value._handle if isinstance(value, Variable) else None for value in variables]
        identities = [id(variable if handle is None else handle) for variable, handle in zip(variables, handles)]
        aliases = tuple(i if handles[i] is None else identities.index(each) for i, each in enumerate(identities))
        constants = tuple(each if isinstance(each, Constant) else None for each in types)
        key = skeleton(arguments), constants, aliases, replicas.position.get()
        with self._lock:
            family = self._traces.get(key, [])
            best = None
            for trace in family:
                if trace.suits(specs, handles) and (best is None or best.covers(trace.specs)):
                    best = trace
            if best is None:
                relaxed = iter(_relax(specs, family) if self._reduce_retracing else specs)
                types = [next(relaxed) if isinstance(each, TypeSpec) else each for each in types]
                best, has_created = self._trace(bound, types, may_create=not self._counts["traces"])
                if has_created:  # Later calls find the variables made, and so take another path.
                    best, _ = self._trace(bound, types, may_create=False)
                if not family:
                    forget = forgetter(self, "_traces", key)
                    for constant in filter(None, constants):
                        constant.when_gone(forget)
                self._traces.setdefault(key, []).append(best)
        return best.concrete, values

    def _trace(self, bound: inspect.BoundArguments, types: list[Any], may_create: bool) -> tuple[_Trace, bool]:
        graph = _TopGraph(re.sub(r"\W", "", self.__name__) or "function", may_create)
        parameters = _Parameters(graph)
        arguments = bound.args, bound.kwargs
        inner, described = [], []
        for name, leaf, each in zip(_leaf_names(bound), nest.flatten(arguments), types, strict=True):
            with using(graph):
                inner.append(leaf if isinstance(each, Constant) else parameters.add(name, leaf, each))
            named = type(each) is TensorSpec
            described.append(TensorSpec(each.shape, each.dtype, each.name or inner[-1].op.name) if named else each)
        args, kwargs = nest.pack_sequence_as(arguments, inner)
        run = functools.partial(call_converted, self.python_function) if self._autograph else self.python_function
        with using(graph):
            result, outputs = as_outputs(run(*args, **dict(sorted(kwargs.items()))))
            outputs = list(map(basic.identity_op, outputs))  # Tools for exported graphs look for these names.
        result = fill_outputs(result, outputs)
        function = graph.finish(parameters.inputs, outputs)
        self._counts["traces"] += 1
        monitoring.traces.get_cell().increase_by(1)
        structure = nest.pack_sequence_as(arguments, described)
        concrete = ConcreteFunction(function, structure, result, self._signature, self.input_signature is None)
        pinned = [variable._handle if id(variable) in graph.used else None for variable in parameters.variables]
        return _Trace(concrete, [each for each in types if isinstance(each, TypeSpec)], pinned), graph.has_created

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """The trace for these arguments, among which specs may stand for tensors."""
        if self.input_signature is None:
            return self._specialize(self._bind_arguments(args, kwargs))[0]
        concrete = self._specialize(self._bind_arguments(self.input_signature, {}))[0]
        if args or kwargs:
            concrete._convert(self._resolve(args, kwargs)[1])
        return concrete

    def experimental_get_tracing_count(self) -> int:
        return self._counts["traces"]

    def _list_all_concrete_functions(self) -> list[ConcreteFunction]:
        if self.input_signature is not None:
            self.get_concrete_function()
        traces = [(key[-1], trace.concrete) for key, family in list(self._traces.items()) for trace in family]
        return list(dict.fromkeys(self._for_one_replica(*each) for each in traces))

    def _for_one_replica(self, position: replicas.Position | None, concrete: ConcreteFunction) -> ConcreteFunction:
        """A trace like `concrete` that uses only the first copy of each distributed variable."""
        if position is None and not any(getattr(tensor, "_is_spare", False) for tensor in concrete.function.captures):
            return concrete
        args, kwargs = concrete.structured_input_signature
        with replicas.at(replicas.SAVING):
            return self.get_concrete_function(*args, **kwargs)

    def pretty_printed_concrete_signatures(self, verbose: bool = True) -> str:
        return "\n\n".join(each.pretty_printed_signature(verbose) for each in self._list_all_concrete_functions())


def _find(module: str, path: str) -> Any:
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), sys.modules.get(module))


def _method(unbound: PolymorphicFunction, instance: Any) -> PolymorphicFunction:
    """A copy of a method, which nothing else may be keeping the instance of."""
    method: Any = copy.copy(unbound.__get__(instance))
    method._instance = instance
    return method


class RestoredFunction(_HasTraces):
    """A function whose Python is gone, so that it can only choose among its traces."""

    def __init__(self, name: str, concrete_functions: Sequence[ConcreteFunction], signature: inspect.Signature) -> None:
        super().__init__()
        self.__name__, self.concrete_functions, self.__signature__ = name, list(concrete_functions), signature

    def _resolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[ConcreteFunction, list[Any]]:
        bound = self.__signature__.bind(*args, **kwargs)
        bound.apply_defaults()
        choices, problems = [], []
        for concrete in self.concrete_functions:
            try:
                _, values = concrete._resolve(bound.args, bound.kwargs)
                tensors = concrete._convert(values)
            except ArgumentError as error:
                problems.append(error.message)
                continue
            # A trace that takes each value as it is comes before one that needs a conversion.
            choices.append((sum(_natural_dtype(v) is not t.dtype for v, t in zip(values, tensors)), concrete, values))
        if not choices:
            raise ValueError("\n  ".join([f"No saved trace of `{self.__name__}` takes these arguments.", *problems]))
        return min(choices, key=lambda choice: choice[0])[1:]

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        if not args and not kwargs and len(self.concrete_functions) == 1:
            return self.concrete_functions[0]
        return self._resolve(args, kwargs)[0]

    def _list_all_concrete_functions(self) -> list[ConcreteFunction]:
        return list(self.concrete_functions)


def _natural_dtype(value: Any) -> Any:
    return getattr(type_of(value), "dtype", None)


class _Parameters:
    """Makes the placeholders of a trace, and what the Python function gets for each argument."""

    def __init__(self, graph: FuncGraph) -> None:
        self.graph = graph
        self.inputs: list[Any] = []
        self.variables: list[Any] = []
        self._stand_ins: dict[int, Variable] = {}

    def add(self, name: str, leaf: Any, spec: TypeSpec) -> Any:
        pairs = zip(*(nest.flatten(each, expand_composites=True) for each in (leaf, spec)), strict=True)
        return nest.pack_sequence_as(spec, [self._add_dense(name, *pair) for pair in pairs], expand_composites=True)

    def _add_dense(self, name: str, value: Any, spec: DenseSpec) -> Any:
        graph, known = self.graph, spec.input_spec()
        if isinstance(value, Tensor):
            known = Spec(known.dtype, known.dims, value.spec.contents)
        placeholder = graph.placeholder(known, spec.name or name)
        self.inputs.append(placeholder)
        if not isinstance(spec, VariableSpec):
            if not isinstance(value, TypeSpec):
                graph.outer_values[placeholder.op] = value
            return placeholder
        self.variables.append(value)
        if not isinstance(value, Variable):
            return Variable.of_handle(placeholder, spec.trainable)
        # Inside, the variable keeps its own handle, so that tapes see one variable however it is reached.
        graph.captured.setdefault(id(value._handle), (value._handle, placeholder))
        graph.outer_values[placeholder.op] = value._handle
        return self._stand_ins.setdefault(id(value._handle), value.stand_in())


def _leaf_names(bound: inspect.BoundArguments) -> list[str]:
    """The name of the parameter that each leaf of `(args, kwargs)` belongs to."""
    parameters = bound.signature.parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names += [f"args_{position}" for position in range(len(bound.args) - len(names))]
    named = [*zip(names, bound.args), *sorted(bound.kwargs.items(), key=lambda item: item[0])]
    return [re.sub(r"^_+|[^\w.-]", "", name) or "input" for name, value in named for _ in nest.flatten(value)]


def _relax(specs: list[TypeSpec], family: list[_Trace]) -> list[TypeSpec]:
    """The specs that also cover the earlier traces that differ only in shapes."""
    for trace in family:
        common = [spec.most_specific_common_supertype([other]) for spec, other in zip(specs, trace.specs)]
        if None not in common:
            specs = [spec if isinstance(spec, VariableSpec) else wider for spec, wider in zip(specs, common)]
    return specs


def function(
    func: Callable[..., Any] | None = None,
    input_signature: Sequence[Any] | None = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
    experimental_implements: Any = None,
    experimental_autograph_options: Any = None,
    experimental_attributes: Any = None,
    experimental_relax_shapes: bool | None = None,
    experimental_compile: bool | None = None,
    experimental_follow_type_hints: bool | None = None,
) -> Any:
    """Makes `func` run as compiled code. Every trace is compiled, whatever `jit_compile` says."""
    if input_signature is not None and not (
        isinstance(input_signature, list | tuple)
        and all(isinstance(x, TypeSpec) for x in nest.flatten(input_signature))
    ):
        raise TypeError(f"`input_signature` must be a list or tuple of nested specs, but is {input_signature!r}.")

    def decorate(func: Callable[..., Any]) -> PolymorphicFunction:
        if not callable(func):
            raise TypeError(f"`func` must be callable, but is {func!r}.")
        return PolymorphicFunction(
            func, input_signature, bool(reduce_retracing or experimental_relax_shapes), None, autograph
        )

    return decorate if func is None else decorate(func)


def forget_quick_calls() -> None:
    """Makes the next call of each function look at the settings again."""
    for each in list(_FUNCTIONS):
        each._calls.clear()
