"""Assertions on tensors and arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from rillet._src.core import dtypes, nest
from rillet._src.core.conversion import is_tensor
from rillet._src.core.specs import Array
from rillet._src.graph.devices import merge_devices
from rillet._src.ops.ragged_tensor import RaggedTensor
from rillet._src.testing.containers import ContainerAssertions

_SHOWN = 6


def _bound(compare: Callable[[Any, Any], Any], words: str) -> Callable[..., None]:
    def method(self: ArrayAssertions, a: Any, comparison_target: Any) -> None:
        values, target = np.broadcast_arrays(self._array(a), self._array(comparison_target))
        self._check_all(compare(values, target), f"are not {words} the bound", None, values, target)

    return method


def _is_ragged(value: Any) -> bool:
    return isinstance(value, RaggedTensor) or hasattr(value, "row_splits")


class ArrayAssertions(ContainerAssertions):
    def evaluate(self, tensors: Any) -> Any:
        raise NotImplementedError

    def _computed(self, value: Any) -> Any:
        """A nest with no tensors. They are evaluated together, since each run of a graph may give other values."""
        if not any(map(is_tensor, leaves := nest.flatten(value))):
            return value
        values = iter(self.evaluate([leaf for leaf in leaves if is_tensor(leaf)]))
        return nest.pack_sequence_as(value, [next(values) if is_tensor(leaf) else leaf for leaf in leaves])

    def _array(self, value: Any) -> Array:
        value = self._computed(value)
        try:
            return np.asarray(value)
        except ValueError:  # Its rows differ in length.
            return np.fromiter(value, object)

    def _check_all(self, holds: Any, problem: str, msg: Any, *arrays: Array) -> None:
        if not np.all(holds):
            wrong = np.argwhere(~np.asarray(holds, bool))
            lines = [f"  at {at.tolist()}: {', '.join(str(x[tuple(at)]) for x in arrays)}" for at in wrong[:_SHOWN]]
            self._check(False, "\n".join([f"{len(wrong)} of {arrays[0].size} elements {problem}:", *lines]), msg)

    def _same_shapes(self, a: Array, b: Array, msg: Any) -> None:
        self._check(a.shape == b.shape, f"Shape mismatch: expected {a.shape}, got {b.shape}.", msg)

    def assertAllEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        """NaN equals NaN here, and text equals its UTF-8 bytes."""
        a, b = self._computed([a, b])
        if _is_ragged(a) or _is_ragged(b):
            self.assertEqual(_listed(a), _listed(b), msg)
            return
        a, b = _encoded(self._array(a)), _encoded(self._array(b))
        self._same_shapes(a, b, msg)
        with np.errstate(all="ignore"):
            self._check_all((a == b) | ((a != a) & (b != b)), "are not equal", msg, a, b)

    def assertAllClose(self, a: Any, b: Any, rtol: float = 1e-6, atol: float = 1e-6, msg: Any = None) -> None:
        """Compares arrays, or nests of them."""
        a, b = self._computed([a, b])
        self._close(a, b, rtol, atol, msg, "")

    def _close(self, a: Any, b: Any, rtol: float, atol: float, msg: Any, path: str) -> None:
        a, b = (x._asdict() if hasattr(x, "_asdict") else _listed(x) if _is_ragged(x) else x for x in (a, b))
        if isinstance(a, Mapping) != isinstance(b, Mapping):
            raise ValueError(f"A mapping cannot be compared with another kind of value: {a!r} and {b!r}.")
        if isinstance(a, Mapping):
            self.assertCountEqual(a, b, msg)
            parts = [(key, a[key], b[key]) for key in a]
        elif any(isinstance(x, list | tuple) and self._array(x).dtype == object for x in (a, b)):
            self.assertLen(b, len(a), msg)
            parts = list(zip(range(len(a)), a, b))
        else:
            a, b = _widened(np.asarray(a)), _widened(np.asarray(b))
            self._same_shapes(a, b, msg)
            with np.errstate(all="ignore"):
                close = np.isclose(a, b, rtol, atol, equal_nan=True)
            self._check_all(close, f"{path and f'of {path} '}are not close ({rtol=}, {atol=})", msg, a, b)
            return
        for key, first, second in parts:
            self._close(first, second, rtol, atol, msg, f"{path}[{key!r}]")

    def assertAllCloseAccordingToType(
        self,
        a: Any,
        b: Any,
        rtol: float = 1e-6,
        atol: float = 1e-6,
        float_rtol: float = 1e-6,
        float_atol: float = 1e-6,
        half_rtol: float = 1e-3,
        half_atol: float = 1e-3,
        bfloat16_rtol: float = 1e-2,
        bfloat16_atol: float = 1e-2,
        msg: Any = None,
    ) -> None:
        """Uses the loosest tolerances that the dtype of either side calls for."""
        a, b = map(self._array, self._computed([a, b]))
        single = float_rtol, float_atol
        by_type = {"float32": single, "complex64": single, "float16": (half_rtol, half_atol)}
        by_type["bfloat16"] = bfloat16_rtol, bfloat16_atol
        rtols, atols = zip((rtol, atol), *(by_type.get(x.dtype.name, (rtol, atol)) for x in (a, b)))
        self.assertAllClose(a, b, max(rtols), max(atols), msg)

    def _fails(self, assertion: Callable[..., None], *arguments: Any) -> bool:
        try:
            assertion(*arguments)
        except self.failureException:
            return True
        return False

    def assertNotAllClose(self, a: Any, b: Any, rtol: float = 1e-6, atol: float = 1e-6, msg: Any = None) -> None:
        self._check(self._fails(self.assertAllClose, a, b, rtol, atol), "All elements are close.", msg)

    def assertNotAllEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        self._check(self._fails(self.assertAllEqual, a, b), "All elements are equal.", msg)

    def assertNear(self, f1: Any, f2: Any, err: float, msg: Any = None) -> None:
        f1, f2 = self._computed([f1, f2])
        self._check(f1 == f2 or abs(f1 - f2) <= err, f"{f1} and {f2} differ by more than {err}.", msg)

    def assertArrayNear(self, farray1: Any, farray2: Any, err: float, msg: Any = None) -> None:
        farray1, farray2 = self._computed([farray1, farray2])
        self.assertLen(farray2, len(farray1), msg)
        for pair in zip(farray1, farray2):
            self.assertNear(*pair, err, msg)

    def assertNDArrayNear(self, ndarray1: Any, ndarray2: Any, err: float, msg: Any = None) -> None:
        distance = np.linalg.norm(self._array(ndarray1) - self._array(ndarray2))
        self._check(distance < err, f"The arrays are {distance} apart, which is not less than {err}.", msg)

    assertAllGreater = _bound(operator.gt, "above")
    assertAllGreaterEqual = _bound(operator.ge, "at or above")
    assertAllLess = _bound(operator.lt, "below")
    assertAllLessEqual = _bound(operator.le, "at or below")

    def assertAllInRange(
        self,
        target: Any,
        lower_bound: Any,
        upper_bound: Any,
        open_lower_bound: bool = False,
        open_upper_bound: bool = False,
    ) -> None:
        values = self._array(target)
        self._check(np.issubdtype(_widened(values).dtype, np.number), f"{values.dtype} is not a type of numbers.")
        (self.assertAllGreater if open_lower_bound else self.assertAllGreaterEqual)(values, lower_bound)
        (self.assertAllLess if open_upper_bound else self.assertAllLessEqual)(values, upper_bound)

    def assertAllInSet(self, target: Any, expected_set: Iterable[Any]) -> None:
        values, allowed = self._array(target), list(expected_set)
        self._check_all(np.isin(values, allowed), f"are not among {allowed}", None, values)

    def assertDTypeEqual(self, target: Any, expected_dtype: Any) -> None:
        self.assertEqual(dtypes.as_dtype(self._array(target).dtype), dtypes.as_dtype(expected_dtype))

    def assertShapeEqual(self, input_a: Any, input_b: Any, msg: Any = None) -> None:
        for value in input_a, input_b:
            if not (isinstance(value, np.ndarray | np.generic) or is_tensor(value)):
                raise TypeError(f"Only tensors and NumPy arrays have shapes to compare, but got {value!r}.")
        self.assertEqual(list(input_a.shape), list(input_b.shape), msg)

    def assertDeviceEqual(self, device1: str, device2: str, msg: Any = None) -> None:
        self.assertEqual(merge_devices("", device1), merge_devices("", device2), msg)

    def assertDictEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        """The values may be tensors."""
        self.assertCountEqual(a, b, msg)
        for key in a:
            is_array = any(is_tensor(x) or isinstance(x, np.ndarray) for x in nest.flatten([a[key], b[key]]))
            compare = self.assertAllEqual if is_array and not isinstance(a[key], dict) else self.assertEqual
            compare(a[key], b[key], msg or f"The values of {key!r} differ.")


def _listed(value: Any) -> Any:
    if _is_ragged(value):
        value = value.to_list()
    if isinstance(value, np.ndarray | list | tuple) and getattr(value, "ndim", None) != 0:
        return list(map(_listed, value))
    return value.encode() if isinstance(value, str) else value


def _encoded(array: Array) -> Array:
    return np.char.encode(array).astype(object) if array.dtype.kind == "U" else array


def _widened(array: Array) -> Array:
    """Half precision has too little room for the tolerances."""
    return array.astype(np.float32) if array.dtype.name.startswith(("float8", "float16", "bfloat16")) else array
