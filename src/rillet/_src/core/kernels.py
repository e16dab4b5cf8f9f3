"""Runs an op's NumPy kernel: the reference for its meaning."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from rillet._src.core import dtypes, limits
from rillet._src.core.context import runtime
from rillet._src.core.errors import InternalError, OpError, ResourceExhaustedError, UnavailableError, invalid
from rillet._src.core.op import Op
from rillet._src.core.shapes import NotStaticError
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array, ArraySpec, Spec
from rillet._src.core.tensor import EagerTensor

Runner: TypeAlias = Callable[[Sequence[Array]], list[Array]]

# `np.errstate` costs more than a small op. Running in a copy of this context silences NumPy for a twentieth of that.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")

_NUMPY_REFUSALS = ValueError, IndexError, OverflowError
_RUNNERS_KEPT = 512
_LARGEST_VALUE_KEY = 64


def run_kernel(op: Op, attrs: Attrs, arrays: Sequence[Array]) -> list[Array]:
    """Runs a kernel on inputs that have passed its shape rule."""
    if op.widen:
        arrays = [a.astype(np.float32) if d in dtypes.HALVES else a for a, d in zip(arrays, attrs.input_dtypes)]
    try:
        # It may read the caller's context: the files that it is allowed, or whether its loop is cancelled.
        if op.stateful or op.holds_objects:
            with np.errstate(all="ignore"):
                return _results(op, attrs, arrays)
        try:
            return QUIET.copy().run(_results, op, attrs, arrays)
        except _NUMPY_REFUSALS as error:  # What the shape rule and the kernel's own checks have missed.
            raise invalid(f"{op.name}: cannot run on shapes {[list(a.shape) for a in arrays]}: {error}") from error
    except MemoryError as error:
        raise ResourceExhaustedError.of(f"{op.name}: {error}") from None
    except UnavailableError as error:
        if "Collective" in op.name:
            raise
        # That class tells a cluster's caller that a peer is gone, and that the step is worth repeating.
        raise InternalError.of(error.message) from error


def _results(op: Op, attrs: Attrs, arrays: Sequence[Array]) -> list[Array]:
    results = op.apply(op.function, arrays, attrs)
    return [np.asarray(result, dtype.numpy) for result, dtype in zip(results, attrs.output_dtypes, strict=True)]


def reference_runner(op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Runner:
    widens = op.widen and any(dtype in dtypes.HALVES for dtype in attrs.input_dtypes)
    if widens or op.stateful or not op.signature.is_simple:
        return partial(run_kernel, op, attrs)
    function, dtype = partial(op.function, **attrs.keywords), attrs.output_dtypes[0].numpy

    def run(arrays: Sequence[Array]) -> list[Array]:
        try:
            result = QUIET.copy().run(function, *arrays)
        except (OpError, MemoryError, *_NUMPY_REFUSALS):
            return run_kernel(op, attrs, arrays)  # It words the error.
        if type(result) is np.ndarray and result.dtype is dtype:
            return [result]
        return [QUIET.copy().run(np.asarray, result, dtype)]

    return run


def run_checked(
    op: Op, attrs: Attrs, arrays: Sequence[Array], choose: Callable[..., Any] = reference_runner
) -> list[Array]:
    """Runs an op. Its shape rule, and the choice of how to run it, are skipped for shapes that it has seen."""
    key: tuple[Any, ...] = (choose, *[array.shape for array in arrays])
    if attrs.value_inputs:
        key += tuple([arrays[position].tobytes() for position in attrs.value_inputs])
    runner = attrs.runners.get(key)
    if runner is None:
        inputs = [ArraySpec(dtype, array) for dtype, array in zip(attrs.input_dtypes, arrays)]
        try:
            outputs = op.output_specs(inputs, attrs)
        except NotStaticError:
            outputs = [Spec(dtype, None) for dtype in attrs.output_dtypes]
        for spec in outputs:
            limits.check_size(spec.dims or (), op.name)
        runner = choose(op, attrs, inputs, outputs)
        read = {position for position, spec in enumerate(inputs) if spec.was_read}
        if all(arrays[p].size <= _LARGEST_VALUE_KEY and arrays[p].dtype != object for p in read):
            if not read.issubset(attrs.value_inputs):
                attrs.value_inputs = tuple(sorted(read.union(attrs.value_inputs)))
            else:
                if len(attrs.runners) >= _RUNNERS_KEPT:
                    attrs.runners.clear()
                attrs.runners[key] = runner
    return runner(arrays)


def on_arrays(op: Op, *arrays: Array) -> Array:
    """Lets a kernel have part of its work done by another op, which the runtime may compile."""
    types = [dtypes.of_numpy(array.dtype) for array in arrays]
    outputs: Any = runtime().execute(op, list(map(EagerTensor, arrays, types)), op.bind(types, {}), None)
    return outputs[0].array
