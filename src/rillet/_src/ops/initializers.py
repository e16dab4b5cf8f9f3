"""Initializers: objects that make a variable's first value when called with a shape and a dtype.

With a seed, those of TensorFlow 2 give the same values on every call, and those of TensorFlow 1 a repeatable series.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.conversion import to_array
from rillet._src.core.dtypes import DType
from rillet._src.core.shapes import TensorShape
from rillet._src.core.tensor import Tensor
from rillet._src.ops import arithmetic, basic, catalog, creation, random, shaping

_TRUNCATED_DEVIATION = 0.87962566103423978  # Of a standard normal distribution that is cut off at 2.


@dataclasses.dataclass(eq=False)
class Initializer:
    """A subclass declares its arguments as fields, and gives `_make`."""

    _is_stateless: ClassVar[bool] = False

    def __call__(self, shape: Any, dtype: Any = None, partition_info: Any = None, **kwargs: Any) -> Tensor:
        if partition_info is not None or kwargs:
            raise ValueError(f"{type(self).__name__} does not take {', '.join(kwargs) or 'partition_info'}.")
        dtype = dtypes.as_dtype(getattr(self, "dtype", dtypes.float32) if dtype is None else dtype).base_dtype
        return self._make(shape.as_list() if isinstance(shape, TensorShape) else shape, dtype)

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        raise NotImplementedError

    def _random(self, kind: str, shape: Any, first: Any, second: Any, dtype: DType) -> Tensor:
        if not (dtype.is_floating or (kind == "uniform" and dtype.is_integer)):
            raise ValueError(f"{type(self).__name__} cannot make values of dtype {dtype.name}.")
        seed = vars(self)["seed"]
        if self._is_stateless and seed is not None:
            return getattr(random, f"stateless_{kind}")(shape, [seed, 0], first, second, dtype)
        return getattr(random, kind)(shape, first, second, dtype, seed)

    def get_config(self) -> dict[str, Any]:
        config = {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.init}
        return config | ({"dtype": dtypes.as_dtype(config["dtype"]).name} if "dtype" in config else {})

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(**config)


class Zeros(Initializer):
    """All zeros."""

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        return creation.zeros(shape, dtype)


class Ones(Initializer):
    """All ones."""

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        return creation.ones(shape, dtype)


@dataclasses.dataclass(eq=False)
class Constant(Initializer):
    """One value everywhere, or the given values in row-major order."""

    value: Any = 0

    def __call__(self, shape: Any, dtype: Any = None, partition_info: Any = None, **kwargs: Any) -> Tensor:
        dtype = dtype or getattr(self, "dtype", None) or to_array(self.value)[1]
        return super().__call__(shape, dtype, partition_info, **kwargs)

    def __post_init__(self) -> None:
        if not (np.isscalar(self.value) or isinstance(self.value, list | tuple | np.ndarray)):
            raise TypeError(f"`value` must be a number, a list or a NumPy array, but is {self.value!r}.")

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        return basic.constant(self.value, dtype, shape)


@dataclasses.dataclass(eq=False)
class RandomUniform(Initializer):
    """Uniform numbers in `[minval, maxval)`."""

    _is_stateless = True
    minval: Any = -0.05
    maxval: Any = 0.05
    seed: int | None = None

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        return self._random("uniform", shape, self.minval, self.maxval, dtype)


@dataclasses.dataclass(eq=False)
class RandomNormal(Initializer):
    """Normal numbers."""

    _is_stateless = True
    mean: Any = 0.0
    stddev: Any = 0.05
    seed: int | None = None

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        return self._random("normal", shape, self.mean, self.stddev, dtype)


@dataclasses.dataclass(eq=False)
class ZerosV1(Zeros):
    dtype: Any = dtypes.float32


@dataclasses.dataclass(eq=False)
class OnesV1(Ones):
    dtype: Any = dtypes.float32


@dataclasses.dataclass(eq=False)
class ConstantV1(Constant):
    dtype: Any = dtypes.float32
    verify_shape: bool = False

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        return constant_v1(self.value, dtype, shape, verify_shape=self.verify_shape)


def constant_v1(
    value: Any, dtype: Any = None, shape: Any = None, name: str = "Const", verify_shape: bool = False
) -> Tensor:
    """`constant`. If there are too few values for `shape`, the last one is repeated."""
    if shape is not None and not isinstance(value, Tensor):
        sizes = TensorShape(shape).as_list()
        if verify_shape and list(np.shape(value)) != sizes:
            raise TypeError(f"The value must have shape {sizes}, but has shape {list(np.shape(value))}.")
        if 1 < np.size(value) < math.prod(sizes):
            flat = np.ravel(value if isinstance(value, np.ndarray) else np.array(value, object))
            value = flat[np.minimum(np.arange(math.prod(sizes)), flat.size - 1)]
            value = value.tolist() if value.dtype == object else value
    return basic.constant(value, dtype, shape, name)


@dataclasses.dataclass(eq=False)
class RandomUniformV1(RandomUniform):
    _is_stateless = False
    minval: Any = 0
    maxval: Any = None
    dtype: Any = dtypes.float32


@dataclasses.dataclass(eq=False)
class RandomNormalV1(RandomNormal):
    _is_stateless = False
    stddev: Any = 1.0
    dtype: Any = dtypes.float32


class TruncatedNormal(RandomNormalV1):
    """Normal numbers, drawn again while over 2 deviations from the mean."""

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        return self._random("truncated_normal", shape, self.mean, self.stddev, dtype)


@dataclasses.dataclass(eq=False)
class UniformUnitScaling(Initializer):
    """Uniform numbers that keep the variance of a product's input, times `factor`."""

    factor: float = 1.0
    seed: int | None = None
    dtype: Any = dtypes.float32

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        limit = math.sqrt(3 / max(math.prod(shape[:-1]), 1)) * self.factor
        return self._random("uniform", shape, -limit, limit, dtype)


@dataclasses.dataclass(eq=False)
class VarianceScaling(Initializer):
    """Numbers whose variance is `scale` over the count of a kernel's inputs, of its outputs, or their mean."""

    scale: float = 1.0
    mode: str = "fan_in"
    distribution: str = "truncated_normal"
    seed: int | None = None
    dtype: Any = dtypes.float32

    def __post_init__(self) -> None:
        self.distribution = self.distribution.lower()
        if self.scale <= 0:
            raise ValueError(f"`scale` must be positive, but is {self.scale}.")
        if self.mode not in ("fan_in", "fan_out", "fan_avg"):
            raise ValueError(f"`mode` must be 'fan_in', 'fan_out' or 'fan_avg', but is {self.mode!r}.")
        if self.distribution not in (known := ("normal", "truncated_normal", "untruncated_normal", "uniform")):
            raise ValueError(f"`distribution` must be one of {known}, but is {self.distribution!r}.")

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        *window, inputs, outputs = shape if len(shape) > 1 else [math.prod(shape)] * 2
        fan = math.prod(window) * {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}[self.mode]
        variance = self.scale / max(1.0, fan)
        if self.distribution == "uniform":
            return self._random("uniform", shape, -math.sqrt(3 * variance), math.sqrt(3 * variance), dtype)
        if self.distribution == "untruncated_normal":
            return self._random("normal", shape, 0.0, math.sqrt(variance), dtype)
        return self._random("truncated_normal", shape, 0.0, math.sqrt(variance) / _TRUNCATED_DEVIATION, dtype)


def _preset(name: str, scale: float, mode: str, distribution: str) -> Any:
    fixed = {"scale": scale, "mode": mode, "distribution": distribution}
    fields = [(key, Any, dataclasses.field(default=value, init=False)) for key, value in fixed.items()]
    namespace = {"__doc__": f"`VarianceScaling` with {fixed}.", "__module__": __name__}
    return dataclasses.make_dataclass(name, fields, bases=(VarianceScaling,), namespace=namespace, eq=False)


GlorotUniform = _preset("GlorotUniform", 1.0, "fan_avg", "uniform")
GlorotNormal = _preset("GlorotNormal", 1.0, "fan_avg", "truncated_normal")
HeUniform = _preset("HeUniform", 2.0, "fan_in", "uniform")
HeNormal = _preset("HeNormal", 2.0, "fan_in", "truncated_normal")
LecunUniform = _preset("LecunUniform", 1.0, "fan_in", "uniform")
LecunNormal = _preset("LecunNormal", 1.0, "fan_in", "truncated_normal")


@dataclasses.dataclass(eq=False)
class Orthogonal(Initializer):
    """A random matrix whose rows or columns are orthogonal and `gain` long. All axes but the last count as rows."""

    gain: float = 1.0
    seed: int | None = None
    dtype: Any = dtypes.float32

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        if len(shape) < 2:
            raise ValueError(f"An orthogonal value needs rank 2 or more, but the shape is {shape}.")
        rows, columns = math.prod(shape[:-1]), shape[-1]
        q, r = catalog.require("Qr")(self._random("normal", [max(rows, columns), min(rows, columns)], 0.0, 1.0, dtype))
        q *= arithmetic.sign(catalog.require("DiagPart")(r))  # Makes every orthogonal matrix equally likely.
        return self.gain * shaping.reshape(shaping.transpose(q) if rows < columns else q, shape)


@dataclasses.dataclass(eq=False)
class Identity(Initializer):
    """The identity matrix, times `gain`."""

    gain: float = 1.0
    dtype: Any = dtypes.float32

    def _make(self, shape: Any, dtype: DType) -> Tensor:
        if len(shape) != 2:
            raise ValueError(f"An identity value needs rank 2, but the shape is {shape}.")
        return self.gain * creation.eye(shape[0], shape[1], dtype=dtype)
