"""Chooses how a single op runs. A large one is a program of one op, which is threaded and, for a composite, fused."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.cell import keep_freed_memory
from rillet._src.core.context import PLAIN, current, execute
from rillet._src.core.elementwise import LARGE, Elementwise
from rillet._src.core.kernels import Runner, reference_runner, run_checked
from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array, Spec, product
from rillet._src.core.tensor import EagerTensor
from rillet._src.runtime import native_kernels

_NATIVE = frozenset([*dtypes.REALS, dtypes.bool_])
_STREAMING = frozenset(["Sum", "Prod", "Max", "Min", "All", "Any", "ArgMax", "ArgMin", "Cast", "SelectV2", "Relu"])
_MANY_PRODUCTS = 1 << 21  # NumPy's own matrix product is as quick below this.
_MANY_TAPS = 1 << 15
_MANY_ITEMS, _MANY_CALLS = 1 << 12, 100  # With fewer of both, a native kernel does not earn back its compilation.
_STRING_COST = 16
# Ops that treat each row or each element alone: the number of its axes, and the cost of an element.
_BY_ROW = dict.fromkeys(["TopKV2", "LowerBound", "UpperBound"], (1, 1))
_BY_ROW |= dict.fromkeys(["Igamma", "Igammac", "Betainc", "Polygamma", "Zeta"], (0, 16))
# Long chains of exactly rounded steps. No result changes when a small call that is often repeated is compiled.
_SAME_WHEN_COMPILED = frozenset(
    """RGBToHSV HSVToRGB AdjustHue AdjustSaturation ResizeBilinear ResizeBicubic ResizeNearestNeighbor CropAndResize
    OneHot ReverseSequence MatrixBandPart DynamicStitch FakeQuantWithMinMaxArgs MaxPool
    StatelessRandomUniformIntV2""".split()  # noqa: SIM905
)
# These may round differently when compiled, so they always are.
_ALWAYS_COMPILED = frozenset(["AvgPool", "_WeighLines", "LRN", "SparseSoftmaxCrossEntropyWithLogits"])
QUICKENED_COMPOSITES = _SAME_WHEN_COMPILED | _ALWAYS_COMPILED
QUICKENED_COMPOSITES |= {
    "InTopKV2",
    "Roll",
    "ScatterNd",
    "TensorScatterAdd",
    "SparseTensorDenseMatMul",
    "StatelessRandomNormalV2",
}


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
    if isinstance(op, Elementwise):
        return max(counts) >= op.large and op.name not in native_kernels.ROUND_DIFFERENTLY
    if op.name in _ALWAYS_COMPILED:
        return True
    if op.name in _STREAMING or (op.composite and op.name in _SAME_WHEN_COMPILED):
        return max(counts) >= LARGE
    if op.name == "StatelessRandomNormalV2":  # NumPy has no vector code for the sine of a float64.
        return max(counts) >= _MANY_ITEMS and outputs[0].dtype is dtypes.float64
    if op.name == "Transpose":  # NumPy's view is free, but slow to read unless the last axis stays.
        return counts[0] >= LARGE and inputs[1].sizes()[-1] not in (-1, inputs[0].rank - 1)
    if op.name in ("MatMul", "BatchMatMulV2"):
        return product(counts) >= _MANY_PRODUCTS**2
    if "Conv" in op.name or "Pool" in op.name:
        return max(counts) >= _MANY_TAPS or product(counts) >= (8 * _MANY_TAPS) ** 2
    return False  # The others only move data, which NumPy does as well, often with a view.


def expanded(op: Op, attrs: Attrs, arrays: Sequence[Array]) -> list[Array]:
    """Runs a composite op by op. A tape records the composite, not its parts."""
    token = current.set(PLAIN)
    try:
        outputs: Any = op.expand(list(map(EagerTensor, arrays, attrs.input_dtypes)), attrs)
    finally:
        current.reset(token)
    return [tensor.array for tensor in outputs]


def choose_runner(op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Runner:
    """For an eager call of a kernel, or of one of `QUICKENED_COMPOSITES`."""
    if can_compile(op, attrs) and _is_large(op, inputs, outputs):
        return compiled(op, attrs)
    plain, work = _plain_runner(op, attrs, inputs, outputs), _work(inputs)
    if work >= _MANY_ITEMS:
        keep_freed_memory()
    if op.name in _SAME_WHEN_COMPILED and can_compile(op, attrs):
        return _once_repeated(attrs, plain, lambda arrays: compiled(op, attrs)(arrays))
    if native_kernels.covers(op, attrs, work):
        native = native_kernels.runner(op, attrs, plain)
        if op.name in native_kernels.ROUND_DIFFERENTLY:
            return native
        work *= _STRING_COST if dtypes.string in attrs.input_dtypes else 1
        plain = native if work >= _MANY_ITEMS else _once_repeated(attrs, plain, native)
    return _shared(op, plain, inputs, outputs)


def stage_runner(op: Op, attrs: Attrs) -> Runner:
    """Runs an op between native stages, whatever its inputs' shapes."""
    if op.composite:
        return partial(expanded, op, attrs)
    return partial(run_checked, op, attrs, choose=_choose_for_stage)


def _choose_for_stage(op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Runner:
    """Such an op is likely to run many times, so it is native from the first."""
    runner = _plain_runner(op, attrs, inputs, outputs)
    if native_kernels.covers(op, attrs, _work(inputs)):
        runner = native_kernels.runner(op, attrs, runner)
        if op.name in native_kernels.ROUND_DIFFERENTLY:
            return runner
    return _shared(op, runner, inputs, outputs)


def _work(inputs: Sequence[Spec]) -> int:
    return max([product(spec.shape) for spec in inputs], default=0)


def _plain_runner(op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Runner:
    return partial(expanded, op, attrs) if op.composite else reference_runner(op, attrs, inputs, outputs)


def _once_repeated(attrs: Attrs, first: Runner, later: Runner) -> Runner:
    calls = attrs.runners.setdefault(_once_repeated, itertools.count())
    return lambda arrays: (later if next(calls) > _MANY_CALLS else first)(arrays)


def _shared(op: Op, runner: Runner, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Runner:
    """Threads for the costly ops that treat each row alone."""
    if op.name not in _BY_ROW and (not isinstance(op, Elementwise) or not _NATIVE.issuperset(x.dtype for x in inputs)):
        return runner
    shape, (axes, cost) = outputs[0].dims, _BY_ROW.get(op.name, (0, 1))
    if not shape or len(shape) <= axes or product(shape) * cost < LARGE:
        return runner
    from rillet._src.runtime.sharing import by_rows

    divided = [spec.rank == len(shape) and spec.shape[0] == shape[0] for spec in inputs]
    return by_rows(runner, divided, shape[0], product(shape) * cost * 2 // LARGE)
