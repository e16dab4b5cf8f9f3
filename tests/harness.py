"""One record per op, or per public function, drives every check of it. Records are in `ops/records_*.py`."""

import functools
import zlib
from dataclasses import dataclass, field

import numpy as np
import pytest

import rillet

TOLERANCES = {
    "float8_e4m3fn": 0,
    "float8_e5m2": 0,
    "float16": 4e-3,
    "bfloat16": 3e-2,
    "float32": 2e-5,
    "complex64": 2e-5,
    "float64": 1e-10,
    "complex128": 1e-10,
}

FIRST_ORDER_ONLY = {
    # Their gradients take the labels to sum to one, which a step along the labels undoes.
    *[
        "SoftmaxCrossEntropyWithLogits",
        "nn.softmax_cross_entropy_with_logits",
        "second derivative of the cross entropy",
    ],
    # These refuse a second derivative.
    *["Dilation2D", "nn.erosion2d", "FractionalMaxPool", "nn.fractional_max_pool", "Igamma", "Igammac"],
    *["states of BlockLSTM", "states of BlockLSTMV2", "nn.ctc_loss", "compat.v1.nn.ctc_loss"],
}


class Call:
    """Arguments for one call. NumPy arrays, also in lists, become tensors; all else is passed as it is.

    Arrays are a traced function's arguments, while plain values are its constants.
    """

    def __init__(self, *args, **kwargs):
        self.args, self.kwargs, self.expected = args, kwargs, None

    def gives(self, *expected):
        """States the right outputs, where TensorFlow has no CPU kernel or is wrong."""
        self.expected = [np.asarray(value) for value in expected]
        return self

    @property
    def arrays(self):
        found = []
        _substitute([self.args, list(self.kwargs.values())], found.append)
        return found

    def on(self, function, tensors):
        remaining = iter(tensors)
        args, values = _substitute([self.args, list(self.kwargs.values())], lambda _: next(remaining))
        return _flatten(function(*args, **dict(zip(self.kwargs, values))))


@dataclass
class Record:
    """How to test an op ("MatMul", with inputs by position) or a public function ("linalg.matmul").

    `run(tf, *args, **kwargs)` replaces the plain call, for ops that need state or set-up.
    """

    name: str
    calls: list
    bad: list = field(default_factory=list)  # Calls that must be refused.
    gradient: bool = True  # Check against finite differences, on each call with small, finite float inputs.
    tolerance: float = 1.0  # A multiple of the dtype's usual one. Give the reason where it is not 1.
    run: object = None

    def function(self, tf):
        if self.run:
            return functools.partial(self.run, tf)
        if self.name[0].islower():
            return functools.reduce(getattr, self.name.split("."), tf)
        names = [arg.name for arg in getattr(rillet.raw_ops, self.name).signature.inputs]
        return lambda *args, **kwargs: getattr(tf.raw_ops, self.name)(**dict(zip(names, args)), **kwargs)


def _substitute(value, replace):
    if isinstance(value, np.ndarray):
        return replace(value)
    return type(value)(_substitute(item, replace) for item in value) if type(value) in (list, tuple) else value


def _flatten(value):
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in _flatten(item)]
    if hasattr(value, "dense_shape"):
        return [value.indices, value.values, value.dense_shape]
    if hasattr(value, "nested_row_splits"):
        return [value.flat_values, *value.nested_row_splits]
    return [value] if hasattr(value, "dtype") else []


def _generator(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def floats(*shape, dtype="float32", low=-2.0, high=2.0, seed=0):
    """Repeatable uniform numbers. Complex dtypes get an imaginary part."""
    real, imaginary = _generator(shape, low, high, seed).uniform(low, high, (2, *shape))
    dtype = rillet.as_dtype(dtype)
    return np.asarray(real + 1j * imaginary if dtype.is_complex else real).astype(dtype.numpy)


def ints(*shape, dtype="int32", low=0, high=10, seed=0):
    return np.asarray(_generator(shape, low, high, seed).integers(low, high, shape)).astype(dtype)


def bools(*shape, seed=0):
    return ints(*shape, dtype="bool", high=2, seed=seed)


def strings(value):
    return np.array(rillet.constant(value, rillet.string))


def extremes(dtype="float32"):
    """The values of a dtype that break things."""
    dtype = rillet.as_dtype(dtype)
    if dtype.is_integer:
        return np.array([dtype.min, dtype.min + 1, 0, 1, dtype.max - 1, dtype.max], dtype.numpy)
    return np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 1e-4, 100.0, -100.0], dtype.numpy)


def assert_close(got, wanted, tolerance=1.0):
    got, wanted = np.asarray(got), np.asarray(wanted)
    if wanted.dtype.names:
        wanted = wanted.view(wanted.dtype[0])
    if wanted.dtype.kind in "OS":
        assert (got.shape, got.tolist()) == (wanted.shape, wanted.tolist())
        return
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    if got.dtype.name not in TOLERANCES:
        np.testing.assert_array_equal(got, wanted)
        return
    limit = TOLERANCES[got.dtype.name] * tolerance
    wide = complex if got.dtype.kind == "c" else float
    np.testing.assert_allclose(got.astype(wide), wanted.astype(wide), rtol=limit, atol=limit)


def _assert_all_close(got, wanted, tolerance):
    assert len(got) == len(wanted)
    for mine, theirs in zip(got, wanted):
        assert_close(mine, theirs, tolerance)


def _eager(tf, record, call, arrays=None):
    tensors = [tf.constant(array) for array in (call.arrays if arrays is None else arrays)]
    return [np.asarray(output) for output in call.on(record.function(tf), tensors)]


def _traced(body, arrays, blur):
    """Runs `body` as a compiled function whose signature has each shape passed through `blur`."""
    from rillet._src.core.specs import Spec, dims_of
    from rillet._src.graph.function import trace
    from rillet._src.runtime.executable import Executable

    tensors = [rillet.constant(array) for array in arrays]
    specs = [Spec(x.dtype, dims_of(rillet.TensorShape(blur(x.shape)))) for x in tensors]
    function = trace(lambda *inputs: body(inputs), specs, "test")
    results = Executable(function, [x.array for x in function.captures])([x.array for x in tensors])
    for result, output in zip(results, function.outputs):
        assert output.shape.is_compatible_with(result.shape), f"inferred {output.shape}, but got {result.shape}"
    return results


def _unknown_sizes(shape):
    return [None] * len(shape)


def _each(calls):
    for index, call in enumerate(calls):
        yield _Noted(f"in call {index}"), call


@dataclass
class _Noted:
    note: str

    def __enter__(self):
        pass

    def __exit__(self, kind, error, traceback):
        if error is not None:
            error.add_note(self.note)


def check_values(record, tensorflow):
    for noted, call in _each(record.calls):
        with noted:
            wanted = _eager(tensorflow, record, call) if call.expected is None else call.expected
            assert wanted, "the call has no output to compare"
            _assert_all_close(_eager(rillet, record, call), wanted, record.tolerance)


def check_compiled(record):
    """Compiled with known sizes, unknown sizes and, for a plain op, unknown rank."""
    blurs = [list, _unknown_sizes] + ([lambda shape: None] if record.name[0].isupper() and not record.run else [])
    for noted, call in _each(record.calls):
        with noted:
            wanted = _eager(rillet, record, call)
            for blur in blurs:
                got = _traced(functools.partial(call.on, record.function(rillet)), call.arrays, blur)
                _assert_all_close(got, wanted, record.tolerance)


def check_refusals(record):
    refusal = (rillet.errors.OpError, ValueError, TypeError)
    for noted, call in _each(record.bad):
        with noted:
            with pytest.raises(refusal):
                _eager(rillet, record, call)
            with pytest.raises(refusal):
                _traced(functools.partial(call.on, record.function(rillet)), call.arrays, _unknown_sizes)


def differentiable_calls(record):
    def suits(call):
        inexact = [array for array in call.arrays if array.dtype.kind in "fc"]
        wide = all(array.real.itemsize >= 4 for array in inexact)
        return inexact and wide and all(0 < array.size < 5000 and np.isfinite(array).all() for array in inexact)

    op = getattr(rillet.raw_ops, record.name, None)
    return list(filter(suits, record.calls)) if record.gradient and (op is None or op.differentiable) else []


def check_gradient(record):
    """The slope along a random direction against a central difference, and compiled gradients against eager ones."""
    for index, (noted, call) in enumerate(_each(differentiable_calls(record))):
        with noted:
            _check_gradient(record, call, compiled=index < 2)


def _check_gradient(record, call, compiled):
    def widened(array):
        return array.astype(np.result_type(array, np.float64)) if array.dtype.kind in "fc" else array

    arrays = [widened(array) for array in call.arrays]
    try:
        outputs = _eager(rillet, record, call, arrays)
    except (rillet.errors.InvalidArgumentError, TypeError, ValueError):  # The op takes only float32.
        arrays, outputs = call.arrays, _eager(rillet, record, call)
    sources = [i for i, array in enumerate(arrays) if array.dtype.kind in "fc"]
    targets = [i for i, array in enumerate(outputs) if array.dtype.kind in "fc" and np.isfinite(array).all()]
    if not targets:
        return
    precise = all(array.real.itemsize == 8 for array in [*(arrays[i] for i in sources), *(outputs[i] for i in targets)])
    step, limit = (1e-6, 1e-5) if precise else (2e-3, 2e-2)
    weights = {i: floats(*outputs[i].shape, dtype=outputs[i].dtype, seed=i + 1) for i in targets}

    def gradients(tensors):
        with rillet.GradientTape() as tape:
            tape.watch([tensors[i] for i in sources])
            results = call.on(record.function(rillet), tensors)
        seeds = [rillet.constant(weights[i]) for i in targets]
        return tape.gradient([results[i] for i in targets], [tensors[i] for i in sources], seeds)

    eager = gradients([rillet.constant(array) for array in arrays])
    found = {i: np.asarray(rillet.convert_to_tensor(g)) for i, g in zip(sources, eager) if g is not None}
    assert found, "no input has a gradient"
    for source, gradient in found.items():
        assert gradient.shape == arrays[source].shape
        direction = floats(*gradient.shape, dtype=gradient.dtype, low=-1.0, high=1.0, seed=7)

        def total(amount, source=source, direction=direction):
            moved = [np.asarray(a + amount * direction) if i == source else a for i, a in enumerate(arrays)]
            results = _eager(rillet, record, call, moved)
            return sum(np.vdot(widened(weights[i]), widened(results[i])).real for i in targets)

        slope, difference = np.vdot(gradient, direction).real, (total(step) - total(-step)) / (2 * step)
        assert abs(slope - difference) <= limit * max(1.0, np.abs(gradient).sum()), (
            f"input {source}: {slope} != {difference}"
        )
    if compiled and precise and record.name not in FIRST_ORDER_ONLY:
        _check_curvature(gradients, arrays, list(found), step)
    if compiled:
        got = _traced(lambda tensors: [g for g in gradients(tensors) if g is not None], arrays, _unknown_sizes)
        _assert_all_close(got, list(found.values()), 10 * record.tolerance)


def _check_curvature(gradients, arrays, sources, step):
    """The gradient of the slope along one direction, against the change of the gradient along it."""
    directions = {i: floats(*arrays[i].shape, dtype=arrays[i].dtype, low=-1.0, high=1.0, seed=9 + i) for i in sources}

    def at(amount):
        tensors = [rillet.constant(a + amount * directions[i] if i in sources else a) for i, a in enumerate(arrays)]
        return tensors, lambda: [rillet.convert_to_tensor(g) for g in gradients(tensors) if g is not None]

    tensors, first = at(0)
    with rillet.GradientTape() as tape:
        tape.watch(tensors)
        slopes = first()
    second = tape.gradient(slopes, [tensors[i] for i in sources], list(directions.values()), "zero")
    for source, got, after, before in zip(sources, second, at(step)[1](), at(-step)[1]()):
        wanted = (np.asarray(after) - np.asarray(before)) / (2 * step)
        limit = 1e-4 * max(1.0, np.abs(wanted).max())
        np.testing.assert_allclose(rillet.convert_to_tensor(got), wanted, atol=limit, err_msg=f"second, input {source}")
