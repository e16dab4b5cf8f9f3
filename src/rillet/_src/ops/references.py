"""TensorFlow 1's ops on reference variables, each written as ops on a resource variable.

They exist only in graphs. `graph.pruning` passes a resource handle for every `ref` input and calls `lower`.

To declare the ref form of a resource op, say `twin("ApplyAdam", resource_apply_adam)` beside it. Its inputs and
attributes are the resource op's, with `ref T` for each `resource`, and it returns its first input as `out`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import UnimplementedError
from rillet._src.core.op import Op
from rillet._src.core.shapes import TensorShape
from rillet._src.core.signature import Attrs, regroup
from rillet._src.core.specs import Spec, merge_shapes
from rillet._src.core.tensor import Tensor
from rillet._src.ops import basic, variables


class ReferenceOp(Op):
    """An op with `ref` inputs or outputs. A `ref` output is its first input, or a new handle if it has none."""

    def __init__(self, name: str, signature: str, function: Callable[..., Any], **options: Any) -> None:
        self.body: Callable[..., Any] = options.pop("body", function)
        defaults: dict[str, Any] = {"shape": _first, "stateful": True, "differentiable": False}
        super().__init__(name, signature, function, composite=True, **defaults | options)

    def expand(self, inputs: Sequence[Tensor], attrs: Attrs) -> list[Tensor]:
        raise UnimplementedError.of(f"{self.name}: ops on reference variables run only in a session. Use a `Variable`.")

    def lower(self, inputs: Sequence[Tensor], attrs: Attrs) -> Sequence[Tensor]:
        """Runs the resource ops in the current context. The result counts only for outputs that are new."""
        result = self.body(*regroup(self.signature.inputs, inputs, attrs), **attrs.keywords)
        return [result] if isinstance(result, Tensor) else result if isinstance(result, Sequence) else []


def _first(ref: Spec, *_: Any, **__: Any) -> Spec:
    return ref


def twin(name: str, resource_op: Op, held: str = "T", output: str = "out") -> ReferenceOp:
    """The ref form of a resource op. With an empty `output`, it keeps that op's outputs and shape rule."""
    signature, allowed, ignores = resource_op._declaration
    inputs, outputs = signature.replace("resource", f"ref {held}").split("->")
    signature = f"{inputs}-> {output}: ref {held}" if output else f"{inputs}->{outputs}"
    shape = _first if output else resource_op.shape_rule
    return ReferenceOp(name, signature, resource_op.function, body=resource_op, shape=shape, ignores=ignores, **allowed)


def _reference(name: str, signature: str, **options: Any) -> Callable[[Callable[..., Any]], ReferenceOp]:
    return lambda function: ReferenceOp(name, signature, function, **options)


@_reference("VariableV2", "-> ref: ref dtype", shape=lambda *, shape, **_: shape)
def variable(*, shape: TensorShape, dtype: DType, container: str = "", shared_name: str = "") -> Tensor:
    return variables.var_handle(dtype=dtype, shape=shape, container=container, shared_name=shared_name)


def _legacy_shape(*, shape: TensorShape, **_: Any) -> TensorShape:
    """The first `Variable` op could not tell a scalar from an unknown shape."""
    return shape if shape.rank else TensorShape(None)


@_reference("Variable", "-> ref: ref dtype", shape=_legacy_shape)
def _legacy_variable(*, shape: TensorShape, dtype: DType, container: str = "", shared_name: str = "") -> Tensor:
    return variable.body(shape=_legacy_shape(shape=shape), dtype=dtype, container=container, shared_name=shared_name)


@_reference("TemporaryVariable", "-> ref: ref dtype", shape=lambda *, shape, **_: shape)
def _temporary_variable(*, shape: TensorShape, dtype: DType, var_name: str = "") -> Tensor:
    return variables.var_handle(dtype=dtype, shape=shape)


@_reference("DestroyTemporaryVariable", "ref T -> value: T")
def _destroy_temporary_variable(ref: Tensor, *, var_name: str, T: DType) -> Tensor:
    return variables.read(ref, dtype=T)


@_reference("IsVariableInitialized", "ref dtype -> is_initialized: bool", shape=lambda ref: ())
def is_variable_initialized(ref: Tensor) -> Tensor:
    return variables.is_initialized(ref)


@_reference("RefIdentity", "ref T -> ref T", differentiable=True)
def _ref_identity(input: Tensor) -> None:
    """The same variable."""


_ref_identity.gradient_rule = basic.identity_op.gradient_rule


@_reference("Assign", "ref T, T -> output_ref: ref T")
def assign(ref: Tensor, value: Tensor, *, validate_shape: bool = True, use_locking: bool = True) -> None:
    variables.assign(ref, value, validate_shape=validate_shape)


@assign.shape
def _assign_shape(ref: Spec, value: Spec, *, validate_shape: bool = True, use_locking: bool) -> Any:
    if not validate_shape or ref.dims is None or value.dims is None:
        return value.dims if not validate_shape or ref.dims is None else ref.dims
    return merge_shapes(ref.dims, value.dims, "the shapes of the variable and the value")


def _accumulator(name: str, resource_op: Op) -> ReferenceOp:
    def body(ref: Tensor, value: Tensor, *, use_locking: bool = False) -> None:
        resource_op(ref, value)

    return ReferenceOp(name, "ref T, T -> output_ref: ref T", body, shape=_assign_shape, T=dtypes.NUMBERS)


assign_add = _accumulator("AssignAdd", variables.assign_add)
assign_sub = _accumulator("AssignSub", variables.assign_sub)


@_reference("CountUpTo", "ref T -> T", shape=lambda ref, **_: ref.with_rank(0, "the variable"), T=dtypes.INDICES)
def count_up_to(ref: Tensor, *, limit: int, T: DType) -> Tensor:
    return variables.count_up_to(ref, limit=limit, T=T)


def _scatter(resource_op: Op) -> ReferenceOp:
    name = resource_op.name.removeprefix("Resource")
    locks = name.endswith("Update")

    def by_rows(ref: Tensor, indices: Tensor, updates: Tensor, *, use_locking: bool = locks) -> None:
        resource_op(ref, indices, updates)

    def by_coordinates(
        ref: Tensor, indices: Tensor, updates: Tensor, *, use_locking: bool = locks, bad_indices_policy: str = ""
    ) -> None:
        resource_op(ref, indices, updates, bad_indices_policy=bad_indices_policy)

    body: Any = by_coordinates if "Nd" in name else by_rows
    return ReferenceOp(name, "ref T, Tindices, T -> output_ref: ref T", body, Tindices=dtypes.INDICES)


scatter_update = _scatter(variables.scatter_update)
scatter_add = _scatter(variables.scatter_add)
scatter_sub = _scatter(variables.scatter_sub)
scatter_mul = _scatter(variables.scatter_mul)
scatter_div = _scatter(variables.scatter_div)
scatter_min = _scatter(variables.scatter_min)
scatter_max = _scatter(variables.scatter_max)
scatter_nd_update = _scatter(variables.scatter_nd_update)
scatter_nd_add = _scatter(variables.scatter_nd_add)
scatter_nd_sub = _scatter(variables.scatter_nd_sub)
scatter_nd_min = _scatter(variables.scatter_nd_min)
scatter_nd_max = _scatter(variables.scatter_nd_max)
twin("StridedSliceAssign", variables.strided_slice_assign, output="output_ref")
