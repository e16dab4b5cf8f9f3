"""Runs large eager ops as programs of one op, which are threaded and, for composites, fused."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from rillet._src.core import dtypes
from rillet._src.core.context import execute
from rillet._src.core.elementwise import LARGE, Elementwise
from rillet._src.core.kernels import Runner, reference_runner
from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Spec, product
from rillet._src.runtime import native_kernels

_NATIVE = frozenset([*dtypes.REALS, dtypes.bool_])
_STREAMING = frozenset(["Sum", "Prod", "Max", "Min", "All", "Any", "ArgMax", "ArgMin", "Cast", "SelectV2", "Relu"])
_MANY_PRODUCTS = 1 << 21  # NumPy's own matrix product is as quick below this.
_MANY_TAPS = 1 << 15
_MANY_ITEMS, _MANY_CALLS = 1 << 12, 100  # With fewer of both, a native kernel does not earn back its compilation.
_STRING_COST = 16


def can_compile(op: Op, attrs: Attrs) -> bool:
    return not (op.stateful or op.holds_objects) and _NATIVE.issuperset(attrs.input_dtypes + attrs.output_dtypes)


def compiled(op: Op, attrs: Attrs) -> Runner:
    if compiled not in attrs.runners:
        from rillet._src.graph.function import trace
        from rillet._src.runtime.executable import Executable

        specs = [Spec(dtype, None) for dtype in attrs.input_dtypes]
        attrs.runners[compiled] = Executable(trace(lambda *inputs: execute(op, inputs, attrs), specs, op.name))
    return attrs.runners[compiled]


def _is_large(op: Op, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> bool:
    counts = [product(spec.dims) for spec in (*inputs, *outputs) if spec.dims is not None]
    if isinstance(op, Elementwise) or op.name in _STREAMING:
        return max(counts) >= LARGE
    if op.name in ("MatMul", "BatchMatMulV2"):
        return product(counts) >= _MANY_PRODUCTS**2
    if "Conv" in op.name or "Pool" in op.name:
        return max(counts) >= _MANY_TAPS or product(counts) >= (8 * _MANY_TAPS) ** 2
    return False  # The others only move data, which NumPy does as well, often with a view.


def choose_runner(op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Runner:
    if can_compile(op, attrs) and _is_large(op, inputs, outputs):
        return compiled(op, attrs)
    reference = reference_runner(op, attrs, inputs, outputs)
    if not native_kernels.covers(op, attrs):
        return reference
    native, cost = (
        native_kernels.runner(op, attrs, reference),
        _STRING_COST if dtypes.string in attrs.input_dtypes else 1,
    )
    if op.name in native_kernels.ROUND_DIFFERENTLY or max(product(spec.shape) for spec in inputs) * cost >= _MANY_ITEMS:
        return native
    calls = attrs.runners.setdefault(choose_runner, itertools.count())
    return lambda arrays: (native if next(calls) > _MANY_CALLS else reference)(arrays)


def choose_for_stage(op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Runner:
    """For an op between native stages, which is likely to run many times."""
    reference = reference_runner(op, attrs, inputs, outputs)
    return native_kernels.runner(op, attrs, reference) if native_kernels.covers(op, attrs) else reference
