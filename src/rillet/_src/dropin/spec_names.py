"""The names under which clients store the classes of specs."""

from __future__ import annotations

import functools
from collections.abc import Callable

from rillet._src.core.type_specs import NAMED_SPECS, TensorSpec, name_spec, saved_name
from rillet._src.data.iterators import OptionalSpec
from rillet._src.data.structure import NoneTensorSpec
from rillet._src.ops.ragged_tensor import RaggedTensorSpec
from rillet._src.ops.sparse_tensor import SparseTensorSpec

for _class in TensorSpec, SparseTensorSpec, RaggedTensorSpec, OptionalSpec, NoneTensorSpec:
    name_spec(f"tf.{_class.__name__}", _class)


def register(name: str) -> Callable[[type], type]:
    return functools.partial(name_spec, name)


def lookup(name: str) -> type:
    if name not in NAMED_SPECS:
        raise ValueError(f"No class of specs is registered as {name!r}.")
    return NAMED_SPECS[name]


def get_name(cls: type) -> str:
    if (name := saved_name(cls)) is None:
        raise ValueError(f"The class {cls.__qualname__} is not registered.")
    return name
