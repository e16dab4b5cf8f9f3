"""The TensorFlow 1 forms of functions whose arguments or meaning changed in TensorFlow 2."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.dtypes import DType
from rillet._src.core.tensor import Tensor
from rillet._src.graph import building
from rillet._src.ops import basic, casting, catalog, gathering, joining, logic
from rillet._src.ops.indexed_slices import IndexedSlices


def older(function: Callable[..., Any], parameters: str) -> Callable[..., Any]:
    """`function` with these parameters, in this order. `old=new` is a renamed one, and `old=` one with no effect."""
    targets = {old: new if renamed else old for old, renamed, new in (p.partition("=") for p in parameters.split())}
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(name, kind, default=None) for name in targets])

    def call(*args: Any, **kwargs: Any) -> Any:
        given: dict[str, Any] = {}
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            if targets[name] and (value is not None or (name == targets[name] and not given)):
                if targets[name] in given:
                    raise ValueError(f"{function.__name__}: `{name}` is another name for `{targets[name]}`. Give one.")
                given[targets[name]] = value
        return function(**given)

    call.__name__, call.__doc__ = function.__name__, function.__doc__
    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """Elements, or for a vector condition whole rows, of `x` or `y`. Without them, the indices of what is true."""
    if (x is None) != (y is None):
        raise ValueError("where: give both `x` and `y`, or neither.")
    if x is None:
        return catalog.require("Where")(condition, name=name)
    return catalog.require("Select")(condition, x, y, name=name)


def div(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Divides, rounding down for integers."""
    x = convert_to_tensor(x, dtype_hint=getattr(y, "dtype", None))
    return catalog.require("FloorDiv" if x.dtype.is_integer else "RealDiv")(x, y, name=name)


def _resizer(op_name: str) -> Callable[..., Tensor]:
    def resize(
        images: Any, size: Any, align_corners: bool = False, name: Any = None, half_pixel_centers: bool = False
    ) -> Tensor:
        """Resizes a batch of images. By default, and unlike in TensorFlow 2, pixels are placed by their corners."""
        centered = {"half_pixel_centers": True} if half_pixel_centers else {}
        return catalog.require(op_name)(images, size, align_corners=align_corners, name=name, **centered)

    return resize


_RESIZERS = [_resizer(f"Resize{kind}") for kind in ("Bilinear", "NearestNeighbor", "Bicubic", "Area")]
resize_bilinear, resize_nearest_neighbor, resize_bicubic, resize_area = _RESIZERS


def _caster(name: str, dtype: DType) -> Callable[..., Any]:
    def convert(x: Any, name: str | None = f"To{name.capitalize()}") -> Any:
        return casting.cast(x, dtype, name)

    convert.__name__, convert.__doc__ = f"to_{name}", f"Casts to {dtype.name}."
    return convert


to_float, to_double = _caster("float", dtypes.float32), _caster("double", dtypes.float64)
to_int32, to_int64, to_bfloat16, to_complex64, to_complex128 = (
    _caster(dtype.name, dtype)
    for dtype in (dtypes.int32, dtypes.int64, dtypes.bfloat16, dtypes.complex64, dtypes.complex128)
)


def convert_to_tensor_or_indexed_slices(value: Any, dtype: Any = None, name: str | None = None) -> Any:
    if not isinstance(value, IndexedSlices):
        return convert_to_tensor(value, dtype, name=name)
    return IndexedSlices(convert_to_tensor(value.values, dtype), value.indices, value.dense_shape)


def batch_gather(params: Any, indices: Any, name: str | None = None) -> Tensor:
    """Gathers along the last axis of `indices`. The axes before it are batch axes."""
    indices = convert_to_tensor(indices)
    return gathering.gather(params, indices, batch_dims=len(indices.shape) - 1, name=name)


def report_uninitialized_variables(var_list: Any = None, name: str = "report_uninitialized_variables") -> Tensor:
    """The names of the variables that have no value yet, by default among all global and local ones."""
    variables = building.global_variables() + building.local_variables() if var_list is None else var_list
    names = basic.constant([variable.name.removesuffix(":0") for variable in variables], dtypes.string)
    if not variables:
        return names
    unset = logic.logical_not(joining.stack([building.is_variable_initialized(each) for each in variables]))
    return gathering.boolean_mask(names, unset, name=name)


def with_data(assertion: Callable[..., Any], operands: str) -> Callable[..., Any]:
    """An `assert_*` function with TensorFlow 1's arguments. Its error shows the operands in place of `data`."""
    summarize = "summarize=" if "rank" in operands else "summarize"
    return older(assertion, f"{operands} data= {summarize} message name")
