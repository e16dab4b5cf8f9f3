"""Branches and loops. Eagerly they are Python's; in a graph each becomes one node that holds traced functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from rillet._src.core import dtypes, nest
from rillet._src.core.context import execute, executing_eagerly
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.op import Op
from rillet._src.core.shapes import TensorShape
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Spec, dims_of
from rillet._src.core.tensor import Tensor
from rillet._src.core.type_specs import CompositeTensor, TypeSpec
from rillet._src.graph.function import Function, as_outputs, fill_outputs, plain_spec, trace
from rillet._src.ops import basic, calls, casting, debugging, joining, logic, reductions, shaping
from rillet._src.ops.indexed_slices import IndexedSlices
from rillet._src.ops.variable import variables_of, watch_variables

Thunk = Callable[[], Any]


def sharing_captures(functions: Sequence[Function]) -> tuple[list[Function], list[Tensor]]:
    """The functions, each with an input for every tensor that any of them captures, and those tensors."""
    captures = list({id(tensor): tensor for function in functions for tensor in function.captures}.values())
    watch_variables(variables_of(captures))
    shared = []
    for function in functions:
        count, graph = len(function.inputs) - len(function.captures), function.graph
        own = dict(zip(map(id, function.captures), function.inputs[count:]))
        extra = [own[id(x)] if id(x) in own else graph.placeholder(plain_spec(x), "unused") for x in captures]
        shared.append(
            Function(function.name, graph, function.inputs[:count] + extra, function.outputs, function.effects)
        )
    return shared, captures


def _dtypes(tensors: Sequence[Tensor]) -> tuple[dtypes.DType, ...]:
    return tuple(tensor.dtype.base_dtype for tensor in tensors)


def branch_op(branches: Sequence[Function], inputs: Sequence[Tensor], is_case: bool) -> tuple[Op, Attrs]:
    """The `If` or `Case` of these functions. The first input chooses, and the functions take the others."""
    ops = (calls.stateless_case, calls.stateful_case) if is_case else (calls.stateless_if, calls.stateful_if)
    op = ops[any(function.stateful for function in branches)]
    given: dict[str, Any] = {"branches": branches} if is_case else dict(zip(("then_branch", "else_branch"), branches))
    given.update(Tin=_dtypes(inputs[1:]), Tout=_dtypes(branches[0].outputs))
    return op, op.bind(_dtypes(inputs), given)


def loop_op(cond: Function, body: Function) -> tuple[Op, Attrs]:
    op = calls.stateful_while if cond.stateful or body.stateful else calls.stateless_while
    kinds, shapes = _dtypes(body.inputs), [tensor.shape for tensor in body.inputs]
    return op, op.bind(kinds, {"T": kinds, "cond": cond, "body": body, "output_shapes": shapes})


def _kinds(result: Any) -> list[str]:
    return ["None" if x is None else x.dtype.base_dtype.name for x in nest.flatten(result, expand_composites=True)]


def _with_long_indices(function: Function, template: Any) -> Any:
    def widened(x: Any) -> Any:
        if not isinstance(x, IndexedSlices):
            return x
        return IndexedSlices(x.values, casting.cast(x.indices, dtypes.int64), x.dense_shape)

    return nest.map_structure(widened, fill_outputs(template, function.replay(function.captures)))


def branch(selector: Tensor, thunks: Sequence[Thunk], is_case: bool, name: str) -> Any:
    """Traces each function of no arguments, and adds the node that runs one of them."""
    results = []

    def flat(thunk: Thunk) -> list[Tensor]:
        result, outputs = as_outputs(thunk(), for_nodes=True)
        results.append(result)
        return outputs

    traced = [trace(lambda thunk=thunk: flat(thunk), [], f"{name}_branch") for thunk in thunks]
    kinds = [[x.indices.dtype for x in nest.flatten(each) if isinstance(x, IndexedSlices)] for each in results]
    if any(each != kinds[0] for each in kinds):  # As in TensorFlow, slices may differ in the type of their indices.
        first, results = results, []
        again = [partial(_with_long_indices, *pair) for pair in zip(traced, first)]
        traced = [trace(lambda thunk=thunk: flat(thunk), [], f"{name}_branch") for thunk in again]
    for result in results[1:]:
        nest.assert_same_structure(results[0], result, check_types=False, expand_composites=True)
        if _kinds(result) != _kinds(results[0]):
            raise TypeError(
                f"{name}: all branches must give the same dtypes, but give {_kinds(results[0])} and {_kinds(result)}."
            )
    branches, captures = sharing_captures(traced)
    op, attrs = branch_op(branches, [selector, *captures], is_case)
    return fill_outputs(results[0], execute(op, [selector, *captures], attrs, name))


def _check_callable(**functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"`{name}` must be callable, but is {function!r}.")


def _predicate(value: Any) -> Tensor:
    tensor = convert_to_tensor(value)
    return tensor if tensor.shape.rank in (0, None) else shaping.reshape(tensor, [])


def cond(pred: Any, true_fn: Any = None, false_fn: Any = None, name: str | None = None) -> Any:
    """`true_fn()` if `pred` holds, else `false_fn()`."""
    _check_callable(true_fn=true_fn, false_fn=false_fn)
    if executing_eagerly():
        return true_fn() if pred else false_fn()
    return branch(_predicate(pred), [true_fn, false_fn], False, name or "cond")


def switch_case(branch_index: Any, branch_fns: Any, default: Thunk | None = None, name: str = "switch_case") -> Any:
    """Calls the function numbered `branch_index`. If there is none, it calls `default`, or else the last one."""
    pairs = list(branch_fns.items() if isinstance(branch_fns, Mapping) else branch_fns)
    pairs = list(enumerate(pairs)) if all(map(callable, pairs)) else sorted(pairs, key=lambda pair: pair[0])
    if not pairs or [number for number, _ in pairs] != list(range(len(pairs))):
        raise ValueError(f"`branch_fns` must be numbered from 0 without gaps, but has {[pair[0] for pair in pairs]}.")
    thunks = [thunk for _, thunk in pairs] + ([] if default is None else [default])
    _check_callable(**{f"branch {number}": thunk for number, thunk in enumerate(thunks)})
    index: Any = convert_to_tensor(branch_index)
    if not index.dtype.is_integer:
        raise TypeError(f"`branch_index` must be an integer, but is {index.dtype.name}.")
    if executing_eagerly():
        return thunks[int(index) if 0 <= int(index) < len(thunks) else -1]()
    return branch(casting.cast(index, dtypes.int32), thunks, True, name)


def case(
    pred_fn_pairs: Sequence[tuple[Any, Thunk]],
    default: Thunk | None = None,
    exclusive: bool = False,
    strict: bool = False,
    name: str = "case",
) -> Any:
    """Calls the function of the first predicate that holds, or else `default`. With `exclusive`, only one may hold."""
    if not isinstance(pred_fn_pairs, list | tuple) or not all(
        isinstance(p, tuple) and len(p) == 2 for p in pred_fn_pairs
    ):
        raise TypeError(f"`pred_fn_pairs` must be a list of (predicate, function) tuples, but is {pred_fn_pairs!r}.")
    thunks = [thunk for _, thunk in pred_fn_pairs] + ([] if default is None else [default])
    holds = joining.stack([*(_predicate(pred) for pred, _ in pred_fn_pairs), True])
    flags = casting.cast(convert_to_tensor(holds, dtypes.bool_), dtypes.int32)
    count = reductions.reduce_sum(flags) - 1
    if exclusive:
        debugging.Assert(count <= 1, ["With `exclusive`, at most one predicate may hold:", holds[:-1]])
    if default is None:
        debugging.Assert(count >= 1, ["There is no `default`, and no predicate holds."])
    result = switch_case(reductions.argmax(flags, output_type=dtypes.int32), thunks, name=name)
    return result[0] if not strict and isinstance(result, list | tuple) and len(result) == 1 else result


def loop(
    cond: Callable[..., Any],
    body: Callable[..., Sequence[Tensor]],
    inputs: Sequence[Tensor],
    specs: Sequence[Spec],
    name: str,
) -> list[Tensor]:
    """Traces a loop over flat tensors. `specs` say what holds for them in every iteration."""
    while True:
        traced = trace(body, specs, f"{name}_body")
        kept = [_invariant(position, *pair) for position, pair in enumerate(zip(specs, traced.outputs, strict=True))]
        if all(new is old for new, old in zip(kept, specs)):
            break
        specs = kept
    return run_loop(cond, traced, inputs, specs, name)


def run_loop(
    cond: Callable[..., Any], traced: Function, inputs: Sequence[Tensor], specs: Sequence[Spec], name: str
) -> list[Tensor]:
    """Adds the node for a loop whose body has been traced."""
    (test, step), captures = sharing_captures([trace(lambda *x: [_predicate(cond(*x))], specs, f"{name}_cond"), traced])
    step = Function(step.name, step.graph, step.inputs, step.outputs + step.inputs[len(inputs) :], step.effects)
    op, attrs = loop_op(test, step)
    return execute(op, [*inputs, *captures], attrs, name)[: len(inputs)]


def _invariant(position: int, before: Spec, after: Tensor) -> Spec:
    """`before`, or if the body's result is less well known than that, what holds for both."""
    shape = before.static_shape
    if after.dtype.base_dtype is not before.dtype:
        raise TypeError(
            f"Loop variable {position} enters as {before.dtype.name}, but the body makes it {after.dtype.name}."
        )
    if not shape.is_compatible_with(after.shape):
        raise ValueError(
            f"Loop variable {position} enters with shape {shape}, but the body gives it shape {after.shape}. "
            "To let it change, pass `shape_invariants`."
        )
    common = shape.most_specific_compatible_shape(after.shape)
    return before if common == shape else Spec(before.dtype, dims_of(common), before.contents)


def invariant_specs(values: Any, invariants: Any) -> list[Spec]:
    """A spec for each tensor of `values`, loosened to the shapes of `invariants`, which is nested alike."""
    items = nest.children(values)
    if items is not None:
        parts = [None] * len(items) if invariants is None else nest.children(invariants)
        if parts is None or len(parts) != len(items):
            raise ValueError(f"`shape_invariants` must be nested like the loop variables, but has {invariants!r}.")
        return [spec for pair in zip(items, parts) for spec in invariant_specs(*pair)]
    tensors = [leaf for leaf in nest.flatten(values, expand_composites=True) if leaf is not None]
    if invariants is None or values is None:
        return list(map(plain_spec, tensors))
    if isinstance(invariants, TypeSpec):
        shapes = [spec.shape for spec in nest.flatten(invariants, expand_composites=True)]
    elif isinstance(values, CompositeTensor):
        shapes = [TensorShape.of(None if x.shape.rank is None else (None,) * x.shape.rank) for x in tensors]
    else:
        shapes = [TensorShape(invariants)]
    for tensor, shape in zip(tensors, shapes, strict=True):
        if not shape.is_compatible_with(tensor.shape):
            raise ValueError(f"A loop variable enters with shape {tensor.shape}, but its invariant is {shape}.")
    return [Spec(x.dtype.base_dtype, dims_of(shape), x.spec.contents) for x, shape in zip(tensors, shapes)]


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Any:
    """Replaces `loop_vars` by `body(*loop_vars)` for as long as `cond(*loop_vars)` holds."""
    _check_callable(cond=cond, body=body)
    if not isinstance(loop_vars, list | tuple) or not loop_vars:
        raise ValueError(f"`loop_vars` must be a list or tuple of at least one value, but is {loop_vars!r}.")
    if parallel_iterations < 1:
        raise TypeError(f"`parallel_iterations` must be positive, but is {parallel_iterations}.")
    limit: Any = None if maximum_iterations is None else convert_to_tensor(maximum_iterations)
    if limit is not None and limit.shape.rank:
        raise ValueError(f"`maximum_iterations` must be a scalar, but has shape {limit.shape}.")

    def step(values: Any) -> Any:
        result = body(*values)
        if not isinstance(result, list | tuple) or len(loop_vars) == 1 != len(result):
            result = [result]
        nest.assert_same_structure(list(loop_vars), list(result), check_types=False)
        return result if executing_eagerly() else nest.rebuild(loop_vars, list(result))

    if executing_eagerly():
        values, count, most = loop_vars, 0, None if limit is None else int(limit)
        while (most is None or count < most) and cond(*values):
            values, count = step(values), count + 1
        result = nest.map_structure(lambda x: x if isinstance(x, CompositeTensor) else as_outputs(x)[0], values)
    else:
        result = _traced_loop(cond, step, loop_vars, shape_invariants, limit, name or "while")
    return result if back_prop else stop_gradients(result)


def _traced_loop(cond: Any, step: Any, loop_vars: Any, invariants: Any, limit: Any, name: str) -> Any:
    if limit is not None:
        _, result = _traced_loop(
            lambda count, values: logic.logical_and(count < limit, _predicate(cond(*values))),
            lambda state: (state[0] + 1, step(state[1])),
            (convert_to_tensor(0, limit.dtype), loop_vars),
            (None, invariants),
            None,
            name,
        )
        return result
    template, inputs = as_outputs(loop_vars)
    results = []

    def body(*tensors: Tensor) -> list[Tensor]:
        values = fill_outputs(template, tensors)
        plain = nest.map_structure(_like, step(values), values, check_types=False)
        result, outputs = as_outputs(plain)
        nest.assert_same_structure(template, result, check_types=False, expand_composites=True)
        results.append(result)
        return outputs

    outputs = loop(
        lambda *x: cond(*fill_outputs(template, x)), body, inputs, invariant_specs(template, invariants), name
    )
    return fill_outputs(results[-1], outputs)  # A `TensorArray` learns the shape of its elements in the body.


def _like(value: Any, before: Any) -> Any:
    """A value that the body gives, with Python numbers in the dtype of the loop variable."""
    if (value is None) != (before is None):
        raise ValueError(f"A loop variable enters as {before!r}, but the body makes it {value!r}.")
    return convert_to_tensor(value, dtype_hint=before.dtype) if isinstance(before, Tensor) else value


def stop_gradients(values: Any) -> Any:
    return nest.map_structure(lambda x: None if x is None else basic.stop_gradient(x), values, expand_composites=True)
