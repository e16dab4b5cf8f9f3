"""`ConcreteFunction`: one graph, with the nested arguments and results that it stands for."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rillet._src.core import dtypes, nest, settings
from rillet._src.core.context import PLAIN, current
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import InvalidArgumentError
from rillet._src.core.sharing import cached_property
from rillet._src.core.specs import Array
from rillet._src.core.tensor import EagerTensor, SpecTensor, Tensor
from rillet._src.core.type_specs import CompositeTensor, DenseSpec, TypeSpec
from rillet._src.graph.function import Function, fill_outputs
from rillet._src.ops.variable import Variable, VariableSpec, variables_of
from rillet._src.runtime.passes import after_passes
from rillet._src.runtime.quick import QuickCallable
from rillet._src.runtime.runnable import Runnable, runnable
from rillet._src.runtime.trace_types import Constant

_OMITTED: Any = object()
called: dict[Function, None] | None = None  # While `summary.trace_on` is in force, the functions called since.


class ArgumentError(TypeError, InvalidArgumentError):
    """The arguments do not fit a function. TensorFlow raises either base class, depending on the route."""

    __init__ = InvalidArgumentError.__init__


class ConcreteFunction(QuickCallable):
    """A function for one signature.

    Args:
        function: Its inputs are the tensors of the signature in `nest` order, then its captures.
        structured_input_signature: `(args, kwargs)`, with a spec for each tensor. Other leaves are constants.
        structured_outputs: The result, with a tensor or spec for each output.
        signature: The parameters of the Python function. Without it, keyword arguments may also go by position.
        polymorphic: Its shapes are only those of one call, so they are not compiled in.
    """

    def __init__(
        self,
        function: Function,
        structured_input_signature: tuple[Sequence[Any], Mapping[str, Any]],
        structured_outputs: Any,
        signature: inspect.Signature | None = None,
        polymorphic: bool = False,
    ) -> None:
        super().__init__()
        self._polymorphic = polymorphic
        self.function, self.structured_outputs = function, structured_outputs
        self._args, self._kwargs = structured_input_signature
        self.variables = tuple(variables_of(function.captures))
        self.__name__ = function.name
        parameters = signature.parameters.values() if signature else ()
        self._defaults = {p.name: p.default for p in parameters if isinstance(p.default, np.ndarray | Tensor)}
        self._names = _positional_names(signature, self._args, self._kwargs)
        self._expected = dict(zip(self._names, self._args)) | dict(self._kwargs)
        self._inputs = [  # The parameter and the spec of each input.
            (name, leaf)
            for name in [*self._names[: len(self._args)], *sorted(self._kwargs)]
            for leaf in nest.flatten(self._expected[name], expand_composites=True)
            if isinstance(leaf, DenseSpec)
        ]

    @property
    def structured_input_signature(self) -> Any:
        whole = tuple(self._args), dict(self._kwargs)
        return nest.map_structure(lambda leaf: leaf.value if isinstance(leaf, Constant) else leaf, whole)

    @property
    def name(self) -> bytes:
        return self.function.name.encode()

    @property
    def graph(self) -> Any:
        return self.function.graph

    @property
    def inputs(self) -> list[Tensor]:
        return list(self.function.inputs)

    @property
    def outputs(self) -> list[Tensor]:
        return list(self.function.outputs)

    @property
    def captured_inputs(self) -> list[Tensor]:
        return list(self.function.captures)

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        return tuple(variable for variable in self.variables if variable.trainable)

    @property
    def output_shapes(self) -> Any:
        return nest.map_structure(lambda leaf: getattr(leaf, "shape", None), self.structured_outputs)

    @property
    def output_dtypes(self) -> Any:
        return nest.map_structure(lambda leaf: getattr(leaf, "dtype", None), self.structured_outputs)

    def add_to_graph(self, g: Any = None, overwrite: bool = False) -> None:
        """Nothing needs adding: a graph gets a function, and its gradient, with the node that calls it."""

    add_gradient_functions_to_graph = add_to_graph

    def _refusal(self, problem: str) -> ArgumentError:
        return ArgumentError.of(f"{self._heading()}: {problem}")

    def _resolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[ConcreteFunction, list[Any]]:
        try:
            return self, self._match(args, kwargs)
        except ArgumentError:
            # The tensors may also come flat: by position, and then by the names of their specs.
            names = [getattr(spec, "name", None) for _, spec in self._inputs][len(args) :]
            values = [*args, *(kwargs[name] for name in names if name in kwargs)]
            fits = len(values) == len(self._inputs) == len(args) + len(kwargs)
            if fits and all(isinstance(value, Tensor | Variable) for value in values):
                return self, values
            raise

    def _match(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        if len(args) > len(self._names):
            raise self._refusal(f"it takes {len(self._names)} positional arguments, but got {len(args)}.")
        given = dict(zip(self._names, args))
        for name in kwargs:
            if name in given or name not in self._expected:
                raise self._refusal(f"it got {'two values for' if name in given else 'the unknown argument'} `{name}`.")
        given |= kwargs
        values: list[Any] = []
        for name in [*self._names[: len(self._args)], *sorted(self._kwargs)]:
            self._collect(name, self._expected[name], given.get(name, self._defaults.get(name, _OMITTED)), values)
        return values

    def _collect(self, name: str, expected: Any, value: Any, values: list[Any]) -> None:
        """Checks the nesting and the constants of one argument, and gathers what stands for its tensors."""
        if value is _OMITTED:
            if any(isinstance(leaf, TypeSpec) for leaf in nest.flatten(expected)):
                raise self._refusal(f"the argument `{name}` is missing.")
            return
        if isinstance(expected, DenseSpec):
            values.append(value)
            return
        if isinstance(expected, TypeSpec):
            fits = isinstance(value, CompositeTensor | TypeSpec) and expected.is_compatible_with(value)
            values += nest.flatten(value, expand_composites=True)
        elif nest.is_nested(expected):
            wanted, parts = nest.children(expected) or (), nest.children(value)
            fits = (
                parts is not None
                and len(parts) == len(wanted)
                and nest.static_part(expected) == nest.static_part(value)
            )
            for pair in zip(wanted, parts or ()) if fits else ():
                self._collect(name, *pair, values)
        else:
            fits = (expected if isinstance(expected, Constant) else Constant(expected)).matches(value)
        if not fits:
            raise self._refusal(f"`{name}` must be {_describe(expected)}, but is {_describe(value)}.")

    def _convert(self, values: Sequence[Any]) -> list[Tensor]:
        """A checked tensor for each input."""
        tensors = []
        for (name, spec), value in zip(self._inputs, values, strict=True):
            if isinstance(spec, VariableSpec):
                tensor = value.handle if isinstance(value, Variable) else None
            else:
                tensor = _as_tensor(value, spec.dtype)
                value = value if tensor is None else tensor
            if (
                tensor is None
                or value.dtype.base_dtype is not spec.dtype
                or not spec.shape.is_compatible_with(value.shape)
            ):
                raise self._refusal(f"`{name}` must be {_describe(spec)}, but is {_describe(value)}.")
            tensors.append(tensor)
        return tensors

    def _is_local(self) -> bool:
        """Whether it needs no other device than this process's first, given inputs that are there."""
        function = after_passes(self.function)
        is_placed = settings.has_workers and function.devices
        return not is_placed and all(type(tensor) is EagerTensor for tensor in function.captures)

    def _call_flat(self, inputs: Sequence[Any]) -> Any:
        function = after_passes(self.function) if current.get().context.eager else self.function
        if called is not None and current.get().context.eager:
            called[self.function] = None
        everything = [*inputs, *function.captures]
        if current.get() is PLAIN and all(type(tensor) is EagerTensor for tensor in inputs) and self._is_local():
            arrays = self._executable([tensor.array for tensor in inputs])
            return self._nested(list(map(EagerTensor, arrays, self._dtypes)))
        from rillet._src.autodiff.functions import call

        for variable in self.variables:
            variable.note_used()
        return self._nested(call(function, everything))

    @cached_property
    def _executable(self) -> Runnable:
        function: Any = after_passes(self.function)
        return runnable(function.without_captures, [x.array for x in function.captures], self._polymorphic)

    @cached_property
    def _dtypes(self) -> list[DType]:
        return [tensor.dtype.base_dtype for tensor in self.function.outputs]

    @cached_property
    def _nested(self) -> Callable[[list[Tensor]], Any]:
        """Turns the flat outputs into the result."""
        template = self.structured_outputs
        items = nest.children(template)
        if items is not None and all(map(_is_output, items)):
            if type(template) in (list, tuple):
                return type(template)
            if type(template) is dict:
                keys = nest.sorted_keys(template)
                return lambda tensors: template | dict(zip(keys, tensors))
        return partial(fill_outputs, template)

    @cached_property
    def _packing(self) -> tuple[Any, DType | None]:
        """For the repeated call: a function of the arrays, or else the dtype of the one output and its key, if any."""
        template, kinds, nested = self.structured_outputs, self._dtypes, self._nested
        if _is_output(template):
            return None, kinds[0]
        if type(template) is dict and len(template) == 1:
            [(key, item)] = template.items()
            if key is not None and _is_output(item):
                return key, kinds[0]

        def pack(arrays: list[Array]) -> Any:
            return nested(list(map(EagerTensor, arrays, kinds)))

        return pack, None

    def _heading(self) -> str:
        parameters = ", ".join(f"{name}: {_describe(value)}" for name, value in self._expected.items())
        return f"{self.function.name}({parameters})"

    def pretty_printed_signature(self, verbose: bool = True) -> str:
        """The arguments, the result and the captures, for people to read."""
        if not verbose:
            return f"{self._heading()} -> {_describe(self.structured_outputs)}"
        sections = {
            "Input Parameters": [f"{name}: {_describe(value)}" for name, value in self._expected.items()],
            "Output Type": [_describe(self.structured_outputs)],
            "Captures": [_describe([*variables_of([tensor]), tensor][0]) for tensor in self.function.captures],
        }
        return "\n".join("\n  ".join([f"{title}:", *(lines or ["None"])]) for title, lines in sections.items())

    def __getstate__(self) -> dict[str, Any]:
        remade = "_executable", "_nested", "_packing"
        return {name: value for name, value in super().__getstate__().items() if name not in remade}

    def __str__(self) -> str:
        return f"ConcreteFunction {self.pretty_printed_signature()}"

    def __repr__(self) -> str:
        return f"<ConcreteFunction {self.pretty_printed_signature(verbose=False)}>"


def _positional_names(signature: inspect.Signature | None, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
    if signature is None:
        named = [getattr(arg, "name", None) or f"args_{position}" for position, arg in enumerate(args)]
        return (named if len(set(named)) == len(args) else [f"args_{i}" for i in range(len(args))]) + sorted(kwargs)
    parameters = signature.parameters.values()
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    extra = [f"args_{position}" for position in range(len(args) - len(named))]
    return named[: len(args)] + extra + [name for name in named[len(args) :] if name in kwargs]


def _as_tensor(value: Any, dtype: DType) -> Tensor | None:
    """`value` as a tensor, of `dtype` where that loses only precision."""
    if isinstance(value, DenseSpec):  # From `get_concrete_function`.
        return SpecTensor(value.input_spec())
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fc" and dtype not in dtypes.INEXACT:
        dtype = dtypes.of_numpy(value.dtype)
    try:
        return convert_to_tensor(value, dtype_hint=dtype)
    except (TypeError, ValueError):
        return None


def _is_output(leaf: Any) -> bool:
    return isinstance(leaf, Tensor | DenseSpec)


class _Text(str):
    __repr__ = str.__str__


def _describe(value: Any) -> str:
    def short(leaf: Any) -> _Text:
        if isinstance(leaf, Tensor | Variable | DenseSpec | np.ndarray):
            kind = "variable " if isinstance(leaf, Variable | VariableSpec) else ""
            return _Text(f"{kind}{leaf.dtype.name}{leaf.shape}")
        return _Text(repr(leaf.value if isinstance(leaf, Constant) else leaf))

    text = repr(nest.map_structure(short, value))
    return text if len(text) <= 400 else f"{text[:400]}..."
