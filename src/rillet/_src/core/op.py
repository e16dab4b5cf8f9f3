"""Ops and their registry. An op is declared once, as a kernel or as a composite of other ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any, TypeVar

from rillet._src.core import dtypes
from rillet._src.core.context import current, execute
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import InvalidArgumentError, OpError, invalid
from rillet._src.core.overloads import NotDenseError
from rillet._src.core.shapes import TensorShape
from rillet._src.core.sharing import cached_property
from rillet._src.core.signature import Attrs, Signature, regroup
from rillet._src.core.specs import Spec, dims_of
from rillet._src.core.tensor import Tensor

Rule = TypeVar("Rule", bound=Callable[..., Any])

REGISTRY: dict[str, Op] = {}
OTHER_FAMILIES: list[str] = []  # Modules outside of `ops` that declare some. A search by name loads them last.
_BINDINGS_KEPT = 256


def _named(name: str) -> Op:
    return import_module("rillet._src.ops.catalog").require(name)


class Op:
    """A TensorFlow op. Calling it runs it, or adds it to the graph being traced."""

    name_first = False  # By position, `name` comes before the attributes, as in the public function of this op.

    def __init__(
        self,
        name: str,
        signature: str,
        function: Callable[..., Any],
        *,
        composite: bool = False,
        shape: Callable[..., Any] | None = None,
        stateful: bool = False,
        differentiable: bool = True,
        widen: bool = False,
        ignores: Sequence[str] = (),
        **allowed: Sequence[Any],
    ) -> None:
        """
        Args:
            signature: The types of the function's positional parameters, then the named outputs,
                as in `"N*T, Tidx -> y: T, idx: out_idx"`. Keyword-only parameters are the attributes.
            shape: The shape rule, for ops that share one.
            stateful: It reads or changes state, so it keeps its order and is never folded or merged.
            differentiable: If false, its gradient is `None` rather than an error.
            widen: float16 and bfloat16 are computed in float32 and rounded once.
            ignores: Attributes that files may hold and that cannot change the result.
            allowed: For each type or string attribute named, the values that it may have.
        """
        assert name not in REGISTRY, f"{name} is declared twice"
        REGISTRY[name] = self
        self.name, self.function, self.composite = name, function, composite
        self.stateful, self.differentiable, self.widen = stateful, differentiable, widen
        self.shape_rule = shape
        self.gradient_rule: Callable[..., Any] | None = None
        self.__name__, self.__doc__ = function.__name__, function.__doc__
        self._declaration = signature, allowed, ignores
        self._bindings: dict[Any, Attrs] = {}

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.function, *self._declaration)

    @property
    def __signature__(self) -> inspect.Signature:
        """What `help` and editors show: the inputs, the attributes and `name`, all by position or by keyword."""
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        declared = inspect.signature(self.function).parameters.values()
        parameters = [inspect.Parameter(x.name, kind, default=x.default) for x in declared]
        position = len(self.signature.inputs) if self.name_first else len(parameters)
        parameters.insert(position, inspect.Parameter("name", kind, default=None))
        # A required attribute may follow an optional one, which Python's own functions cannot have.
        return inspect.Signature(parameters, __validate_parameters__=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Like a function, it is pickled and copied by name."""
        return _named, (self.name,)

    @cached_property
    def holds_objects(self) -> bool:
        return any(kind in ("tensor", "func", "list(func)") for kind, _ in self.signature.kinds.values())

    def shape(self, rule: Rule) -> Rule:
        """Declares `rule(*input_specs, **attributes)`. It checks the inputs, and gives a shape for each output."""
        self.shape_rule = rule
        return rule

    def gradient(self, rule: Rule) -> Rule:
        """Declares `rule(grad, output, *inputs, **attributes)`, which gives the gradients of the leading inputs.

        With several outputs, `grad` and `output` are lists with one entry for each. Several gradients come as a
        tuple. Each may be `None`, or a function of no arguments that is called only if that gradient is wanted.
        """
        self.gradient_rule = rule
        return rule

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if (caller := current.get().caller) is not None:
            return caller(self, args, keywords)
        signature = self.signature
        name = None
        try:
            inputs: Sequence[Any] = args
            if len(args) != len(signature.inputs):
                inputs, keywords = signature.arrange(args, keywords, self.name_first)
            if keywords:
                name = keywords.pop("name", None)
            for value in inputs:
                if signature.has_input_lists or not isinstance(value, Tensor):
                    inputs, lengths = signature.convert(inputs)
                    keywords.update(lengths)
                    break
            attrs = self.bind([tensor.dtype for tensor in inputs], keywords)
        except InvalidArgumentError as error:
            error.within(self.name)
            if current.get().context.eager:
                raise
            raise TypeError(error.message) from None
        except NotDenseError as error:
            return error.rule_for(self)(*inputs, **keywords, name=name)
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None
        outputs = execute(self, inputs, attrs, name)
        if signature.single_output:
            return outputs[0]
        groups = regroup(signature.outputs, outputs, attrs)
        if len(groups) > 1:
            return self._result_type(*groups)
        return groups[0] if groups else current.get().context.last_effect()

    def recorded(self, output: Tensor, *inputs: Tensor, **given: Any) -> Tensor:
        """Shows the tapes in force a call that a fast path has computed. Only one of two inputs may give attributes."""
        key = (inputs[0].dtype, inputs[1].dtype) if len(inputs) == 2 else (inputs[0].dtype,)
        attrs = self._bindings.get(key + tuple(given.items()) if given else key)
        if attrs is None:
            attrs = self.bind([tensor.dtype for tensor in inputs], given)
        for tape in current.get().tapes:
            tape.record(self, inputs, attrs, (output,))
        return output

    @cached_property
    def has_simple_gradient(self) -> bool:
        return bool(self.gradient_rule and self.signature.is_simple)

    @cached_property
    def _result_type(self) -> Any:
        from collections import namedtuple

        return namedtuple(self.name.lstrip("_"), [arg.name for arg in self.signature.outputs], rename=True)

    def bind(self, input_dtypes: Sequence[DType], given: Mapping[str, Any]) -> Attrs:
        """The checked and completed attributes for these flat inputs."""
        key = (*input_dtypes, *given.items())
        try:
            return self._bindings[key]
        except KeyError:
            pass
        except TypeError:
            if any(type(value) is list for value in given.values()):
                return self.bind(input_dtypes, {k: tuple(v) if type(v) is list else v for k, v in given.items()})
            return self.signature.bind(input_dtypes, given)
        attrs = self.signature.bind(input_dtypes, given)
        if not self.holds_objects:
            if len(self._bindings) >= _BINDINGS_KEPT:
                self._bindings.clear()
            self._bindings[key] = attrs
        return attrs

    def apply(self, function: Callable[..., Any], inputs: Sequence[Any], attrs: Attrs) -> Sequence[Any]:
        """Calls the op's kernel, body or shape rule on flat inputs, and flattens what it returns."""
        signature = self.signature
        if signature.has_input_lists:
            inputs = regroup(signature.inputs, inputs, attrs)
        try:
            result = function(*inputs, **attrs.keywords)
        except OpError as error:
            raise error.within(self.name) from error.__cause__
        except IndexError:
            for arg, value in zip(signature.inputs, inputs):
                if arg.number_attr and not value:
                    raise invalid(f"{self.name}: `{arg.name}` must hold at least one tensor.") from None
            raise
        if signature.single_output:
            return (result,)
        if len(signature.outputs) <= 1:
            return result if signature.outputs else ()
        pairs = zip(signature.outputs, result, strict=True)
        return [item for arg, group in pairs for item in (group if arg.is_list else (group,))]

    def expand(self, inputs: Sequence[Tensor], attrs: Attrs) -> list[Tensor]:
        """Runs a composite's body in the current context."""
        if self.widen and any(dtype in dtypes.HALVES for dtype in attrs.input_dtypes):
            cast = REGISTRY["Cast"]
            inputs = [cast(x, DstT=dtypes.float32) if x.dtype in dtypes.HALVES else x for x in inputs]
            outputs = self.apply(self.function, inputs, attrs)
            return [y if y.dtype is d else cast(y, DstT=d) for y, d in zip(outputs, attrs.output_dtypes)]
        outputs = self.apply(self.function, inputs, attrs)
        return [convert_to_tensor(y, dtype) for y, dtype in zip(outputs, attrs.output_dtypes, strict=True)]

    def output_specs(self, inputs: Sequence[Spec], attrs: Attrs) -> list[Spec]:
        """Applies the shape rule. It gives sizes, a `TensorShape`, a `Spec`, or `None` for an unknown rank."""
        if self.shape_rule is None:
            return [Spec(dtype, None) for dtype in attrs.output_dtypes]
        specs = []
        for dtype, shape in zip(attrs.output_dtypes, self.apply(self.shape_rule, inputs, attrs), strict=True):
            if isinstance(shape, Spec):
                specs.append(Spec(dtype, shape.dims, shape.contents))
            else:
                specs.append(Spec(dtype, dims_of(shape) if isinstance(shape, TensorShape) else shape))
        return specs

    def __repr__(self) -> str:
        return f"<op {self.name}>"


def kernel(name: str, signature: str, **options: Any) -> Callable[[Callable[..., Any]], Op]:
    """Declares an op by a function of NumPy arrays, which must not write to them.

    The shape rule has passed before it runs, and its results are converted to the declared dtypes.
    """
    return lambda function: Op(name, signature, function, **options)


def composite(name: str, signature: str, **options: Any) -> Callable[[Callable[..., Any]], Op]:
    """Declares an op by a function of other ops. It may assume that ranks are known, but not sizes."""
    return lambda function: Op(name, signature, function, composite=True, **options)
