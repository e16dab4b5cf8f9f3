"""Ops that run other functions: calls, branches and loops.

The compiler inlines calls, and makes branches and loops native where it can. These kernels drive the rest from Python,
over compiled bodies.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rillet._src.core import cancellation, dtypes
from rillet._src.core.attributes import Bodies, DTypes, Shapes
from rillet._src.core.context import Body, runtime
from rillet._src.core.errors import invalid
from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array, Spec, dims_of


def either(first: Spec, second: Spec) -> Spec:
    """What is known of a value that may be either."""
    contents = either(first.contents, second.contents) if first.contents and second.contents else None
    return Spec(first.dtype, dims_of(first.static_shape.most_specific_compatible_shape(second.static_shape)), contents)


def _branch_specs(branches: Sequence[Body]) -> list[Spec]:
    specs = [output.spec for output in branches[0].outputs]
    for branch in branches[1:]:
        specs = [either(spec, output.spec) for spec, output in zip(specs, branch.outputs)]
    return specs


def check_bodies(attrs: Attrs) -> None:
    """Refuses a call, branch or loop from a file if its functions do not take and give the dtypes that it states."""
    taken = attrs["Tin"] + attrs.get("Tcaptured", ()) if "Tin" in attrs else attrs.input_dtypes
    bodies = [attrs[name] for name in ("f", "then_branch", "else_branch", "body") if name in attrs]
    bodies += attrs.get("branches", ())
    if attrs.get("branches") == ():
        raise invalid("`branches` must not be empty.")
    expected: list[tuple[Body, Sequence[Any]]] = [(body, attrs.output_dtypes) for body in bodies]
    if "cond" in attrs:  # It gives one tensor, of any dtype.
        expected.append((attrs["cond"], tuple(x.dtype for x in attrs["cond"].outputs[:1]) or (dtypes.bool_,)))
    for body, given in expected:
        for verb, tensors, wanted in ("take", body.inputs, taken), ("give", body.outputs, given):
            found, stated = ([dtype.base_dtype.name for dtype in each] for each in ([x.dtype for x in tensors], wanted))
            if found != stated:
                raise invalid(f"the function {body.name!r} must {verb} {stated}, but {verb}s {found}.")


def is_true(condition: Array) -> bool:
    """A scalar is true unless zero or empty, and any other tensor is true unless it has no elements."""
    return bool(condition) if condition.ndim == 0 else condition.size > 0


def chosen(branches: Sequence[Any], branch_index: Array) -> Any:
    """The last branch stands for every index that is out of range."""
    index = int(branch_index)
    return branches[index if 0 <= index < len(branches) else -1]


def _call(args: list[Array], *, Tout: DTypes, f: Body) -> list[Array]:
    return runtime().call(f, args)


def _call_shape(args: list[Spec], *, f: Body, **_: Any) -> list[Spec]:
    return _branch_specs([f])


def _if(
    cond: Array, input: list[Array], *, Tout: DTypes, then_branch: Body, else_branch: Body, output_shapes: Shapes = ()
) -> list[Array]:
    return runtime().call(then_branch if is_true(cond) else else_branch, input)


def _if_shape(cond: Spec, input: list[Spec], *, then_branch: Body, else_branch: Body, **_: Any) -> list[Spec]:
    return _branch_specs([then_branch, else_branch])


def _case(
    branch_index: Array, input: list[Array], *, Tout: DTypes, branches: Bodies, output_shapes: Shapes = ()
) -> list[Array]:
    return runtime().call(chosen(branches, branch_index), input)


def _case_shape(branch_index: Spec, input: list[Spec], *, branches: Bodies, **_: Any) -> list[Spec]:
    branch_index.with_rank(0, "branch_index")
    return _branch_specs(branches)


def _while(
    input: list[Array], *, cond: Body, body: Body, output_shapes: Shapes = (), parallel_iterations: int = 10
) -> list[Array]:
    call = runtime().call
    while is_true(call(cond, input)[0]):
        cancellation.check()
        input = call(body, input)
    return input


def _while_shape(input: list[Spec], *, body: Body, **_: Any) -> list[Spec]:
    return [either(before, after.spec) for before, after in zip(input, body.outputs)]


def _pair(names: tuple[str, str], signature: str, function: Callable[..., Any], **options: Any) -> tuple[Op, Op]:
    """An op for bodies with effects, and its twin for bodies with none."""
    return Op(names[0], signature, function, stateful=True, **options), Op(names[1], signature, function, **options)


stateful_call, stateless_call = _pair(
    ("StatefulPartitionedCall", "PartitionedCall"), "*Tin -> *Tout", _call,
    shape=_call_shape, ignores=("config", "config_proto", "executor_type"),
)  # fmt: skip
stateful_if, stateless_if = _pair(("If", "StatelessIf"), "Tcond, *Tin -> *Tout", _if, shape=_if_shape)
stateful_case, stateless_case = _pair(("Case", "StatelessCase"), "int32, *Tin -> *Tout", _case, shape=_case_shape)
stateful_while, stateless_while = _pair(("While", "StatelessWhile"), "*T -> *T", _while, shape=_while_shape)
