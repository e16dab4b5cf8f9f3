"""Lookup tables: the resources, and the ops on them."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from rillet._src import files
from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.errors import FailedPreconditionError, invalid
from rillet._src.core.op import Op, kernel
from rillet._src.core.shapes import TensorShape
from rillet._src.core.sharing import Lock
from rillet._src.core.specs import Array, Shape, Spec, merge_shapes
from rillet._src.core.tensor import boxed
from rillet._src.ops import hashing, resources, rows
from rillet._src.ops.vocabularies import VocabularyFile

_SCALAR = TensorShape([])


class Table:
    """A mutable table. `values` has one row for each key in `keys`, then spare rows, of which there is always one."""

    key_shape: tuple[int, ...] = ()

    def __init__(self, key_dtype: DType, value_dtype: DType, value_shape: TensorShape = _SCALAR) -> None:
        if not value_shape.is_fully_defined() or len(value_shape) > 1:
            raise invalid(f"values must be scalars or vectors of known size, but have shape {value_shape}.")
        self.key_dtype, self.value_dtype, self.value_shape = key_dtype, value_dtype, tuple(value_shape)
        self.contents = Spec(value_dtype, self.value_shape)
        self.lock = Lock()
        self._clear()

    def _clear(self) -> None:
        self.keys: list[Any] = []
        self.row_of: dict[Any, int] = {}
        self.values = rows.blank((1, *self.value_shape), self.value_dtype.numpy)

    def _listed(self, keys: Array) -> tuple[list[Any], tuple[int, ...]]:
        """Hashable keys, and the shape that they are arranged in."""
        if keys.dtype != self.key_dtype.numpy:
            raise invalid(f"the table's keys are {self.key_dtype.name}, but got {dtypes.of_numpy(keys.dtype).name}.")
        if not self.key_shape:
            return keys.ravel().tolist(), keys.shape
        if keys.shape[-1:] != self.key_shape:
            raise invalid(f"the shape of the keys must end in {self.key_shape[0]}, but is {list(keys.shape)}.")
        return list(map(tuple, keys.reshape(-1, *self.key_shape).tolist())), keys.shape[:-1]

    def _check_values(self, values: Array, *shapes: tuple[int, ...]) -> None:
        if values.dtype != self.values.dtype or values.shape not in shapes:
            wanted = " or ".join(str(list(shape)) for shape in shapes)
            got = Spec(dtypes.of_numpy(values.dtype), values.shape)
            raise invalid(f"the values must be {self.value_dtype.name} of shape {wanted}, but are {got}.")

    def find(self, keys: Array, default: Array) -> Array:
        listed, shape = self._listed(keys)
        self._check_values(default, self.value_shape, shape + self.value_shape)
        with self.lock:
            found = np.fromiter(map(self.row_of.get, listed, itertools.repeat(-1)), np.intp, len(listed))
            values = self.values.take(found, 0).reshape(shape + self.value_shape)
        np.copyto(values, default, where=(found < 0).reshape(shape + (1,) * len(self.value_shape)))
        return values

    def insert(self, keys: Array, values: Array) -> None:
        listed, shape = self._listed(keys)
        self._check_values(values, shape + self.value_shape)
        with self.lock:
            new = [key for key in dict.fromkeys(listed) if key not in self.row_of]
            self.row_of.update(zip(new, itertools.count(len(self.keys))))
            self.keys += new
            if len(self.keys) >= len(self.values):
                spare = rows.blank((len(self.keys), *self.value_shape), self.values.dtype)
                self.values = np.concatenate([self.values, spare])
            self.values[[self.row_of[key] for key in listed]] = values.reshape(len(listed), *self.value_shape)

    def remove(self, keys: Array) -> None:
        with self.lock:
            for key in self._listed(keys)[0]:
                if key in self.row_of:  # The last entry takes its place.
                    row, last = self.row_of[key], self.keys[-1]
                    self.keys[row], self.row_of[last], self.values[row] = last, row, self.values[len(self.keys) - 1]
                    del self.keys[-1], self.row_of[key]

    def replace(self, keys: Array, values: Array) -> None:
        with self.lock:
            self._check_values(values, self._listed(keys)[1] + self.value_shape)
            self._clear()
            Table.insert(self, keys, values)

    def export(self) -> tuple[Array, Array]:
        with self.lock:
            keys = np.array(self.keys, self.key_dtype.numpy).reshape(-1, *self.key_shape)
            return keys, self.values[: len(keys)].copy()


class StaticTable(Table):
    """A table that is filled once."""

    initialized = False
    index: Any = None  # A hash table of the keys, which native code makes for itself.

    def find(self, keys: Array, default: Array) -> Array:
        if not self.initialized:
            raise FailedPreconditionError.of("the table is not initialized. Run its initializer first.")
        return super().find(keys, default)

    def insert(self, keys: Array, values: Array | None = None) -> None:
        raise invalid("a static table cannot be changed.")

    remove = insert

    def replace(self, keys: Array, values: Array) -> None:
        with self.lock:
            if self.initialized:  # A model may run its initializer again.
                if len(set(self._listed(keys)[0])) != len(self.keys):
                    raise FailedPreconditionError.of("the table is already initialized with other data.")
                return
            super().replace(keys, values)
            if len(self.keys) < keys.size and (clash := super().find(keys, values) != values).any():
                self._clear()
                raise FailedPreconditionError.of(f"the key {keys[clash].tolist()[0]!r} is given two different values.")
            self.initialized = True


class DenseTable(Table):
    """Checkpoints hold this kind of table as the buckets of an open-addressing hash table, unused ones included."""

    def __init__(
        self, empty_key: Array, deleted_key: Array, value_dtype: DType, value_shape: TensorShape, *limits: Any
    ) -> None:
        super().__init__(dtypes.of_numpy(empty_key.dtype), value_dtype, value_shape)
        self.buckets, self.max_load_factor = limits
        if self.buckets < 4 or self.buckets & (self.buckets - 1) or not 0 < self.max_load_factor < 1:
            raise invalid(f"need a power of 2 buckets, at least 4, and a load factor in (0, 1), but got {limits}.")
        if empty_key.ndim > 1 or deleted_key.shape != empty_key.shape:
            raise invalid(f"empty_key and deleted_key must be scalars or like vectors: {empty_key}, {deleted_key}.")
        if (empty_key == deleted_key).all():
            raise invalid(f"empty_key and deleted_key must differ, but both are {empty_key}.")
        self.key_shape, self.empty_key = empty_key.shape, empty_key
        self.reserved = {Table._listed(self, key)[0][0] for key in (empty_key, deleted_key)}

    def _listed(self, keys: Array) -> tuple[list[Any], tuple[int, ...]]:
        listed, shape = super()._listed(keys)
        if not self.reserved.isdisjoint(listed):
            raise invalid(f"the table's empty and deleted keys, {sorted(self.reserved)}, cannot be used as keys.")
        return listed, shape

    def replace(self, keys: Array, values: Array) -> None:
        count = len(keys) if keys.ndim else 0
        if keys.size != count * self.empty_key.size or values.size != count * self.values[:1].size:
            raise invalid(f"buckets of shapes {list(keys.shape)} and {list(values.shape)} do not fit this table.")
        keys, values = keys.reshape(count, *self.key_shape), values.reshape(count, *self.value_shape)
        used = np.array([key not in self.reserved for key in super()._listed(keys)[0]], bool)
        super().replace(keys[used], values[used])

    def export(self) -> tuple[Array, Array]:
        keys, values = super().export()
        keys, size = keys.reshape(len(keys), self.empty_key.size), self.buckets
        while len(keys) > size * self.max_load_factor:
            size *= 2
        parts = hashing.murmur_hashes(keys) if keys.dtype == object else keys.astype(np.uint64)
        hashes = parts[:, 0] if self.empty_key.size == 1 else np.zeros(len(keys), np.uint64)
        for part in parts.T if self.empty_key.size > 1 else ():
            hashes = hashes ^ (part + 0x9E3779B97F4A7800 + (hashes << 10) + (hashes >> 4))
        places: dict[int, None] = {}
        for start in hashes.tolist():
            probes = ((start + step * (step + 1) // 2) % size for step in itertools.count())
            places[next(place for place in probes if place not in places)] = None
        key_buckets = np.tile(self.empty_key.ravel(), (size, 1))
        value_buckets = rows.blank((size, self.values[:1].size), values.dtype)
        key_buckets[list(places)], value_buckets[list(places)] = keys, values.reshape(-1, value_buckets.shape[1])
        return key_buckets, value_buckets


_OPTIONS: dict[str, Any] = {"stateful": True, "differentiable": False}


def _handle_spec(*keys: Spec, value_dtype: DType, value_shape: TensorShape = _SCALAR, **attrs: Any) -> Spec:
    # With vectors for keys, the shape of what is found does not follow from that of the values.
    plain = value_shape.is_fully_defined() and all(key.dims == () for key in keys)
    return Spec(dtypes.resource, (), Spec(value_dtype, value_shape.sizes if plain else None))


def _table(handle: Array) -> Table:
    if not isinstance(handle[()], Table):
        raise invalid(f"the handle is not that of a table, but {handle[()]!r}.")
    return handle[()]


def _creator(name: str, function: Callable[..., Array]) -> Op:
    """Declares an op that makes a table, and its older twin. A session runs the newer in its place."""
    Op(name, "-> table_handle: ref string", function, shape=lambda **_: [2], **_OPTIONS)
    return Op(f"{name}V2", "-> table_handle: resource", function, shape=_handle_spec, **_OPTIONS)


def _scalar_creator(name: str, kind: type[Table]) -> Op:
    def create(
        *,
        key_dtype: DType,
        value_dtype: DType,
        container: str = "",
        shared_name: str = "",
        use_node_name_sharing: bool = False,
    ) -> Array:
        return boxed(resources.shared(container, shared_name, lambda: kind(key_dtype, value_dtype)))

    return _creator(name, create)


def _vector_table(
    *,
    key_dtype: DType,
    value_dtype: DType,
    container: str = "",
    shared_name: str = "",
    use_node_name_sharing: bool = False,
    value_shape: TensorShape = _SCALAR,
) -> Array:
    return boxed(resources.shared(container, shared_name, lambda: Table(key_dtype, value_dtype, value_shape)))


static_table = _scalar_creator("HashTable", StaticTable)
mutable_table = _scalar_creator("MutableHashTable", Table)
vector_table = _creator("MutableHashTableOfTensors", _vector_table)
_HANDLE: dict[str, Any] = {"shape": _handle_spec, **_OPTIONS}


@kernel("MutableDenseHashTableV2", "key_dtype, key_dtype -> table_handle: resource", **_HANDLE)
def dense_table(
    empty_key: Array,
    deleted_key: Array,
    *,
    value_dtype: DType,
    container: str = "",
    shared_name: str = "",
    use_node_name_sharing: bool = False,
    value_shape: TensorShape = _SCALAR,
    initial_num_buckets: int = 131072,
    max_load_factor: float = 0.8,
) -> Array:
    arguments = empty_key, deleted_key, value_dtype, value_shape, initial_num_buckets, max_load_factor
    return boxed(resources.shared(container, shared_name, lambda: DenseTable(*arguments)))


@kernel("AnonymousHashTable", "-> table_handle: resource", **_HANDLE)
def _anonymous_table(*, key_dtype: DType, value_dtype: DType) -> Array:
    return boxed(StaticTable(key_dtype, value_dtype))


@kernel("AnonymousMutableHashTable", "-> table_handle: resource", **_HANDLE)
def _anonymous_mutable_table(*, key_dtype: DType, value_dtype: DType) -> Array:
    return boxed(Table(key_dtype, value_dtype))


@kernel("AnonymousMutableHashTableOfTensors", "-> table_handle: resource", **_HANDLE)
def _anonymous_vector_table(*, key_dtype: DType, value_dtype: DType, value_shape: TensorShape = _SCALAR) -> Array:
    return boxed(Table(key_dtype, value_dtype, value_shape))


@kernel("AnonymousMutableDenseHashTable", "key_dtype, key_dtype -> table_handle: resource", **_HANDLE)
def _anonymous_dense_table(
    empty_key: Array,
    deleted_key: Array,
    *,
    value_dtype: DType,
    value_shape: TensorShape = _SCALAR,
    initial_num_buckets: int = 131072,
    max_load_factor: float = 0.8,
) -> Array:
    return boxed(DenseTable(empty_key, deleted_key, value_dtype, value_shape, initial_num_buckets, max_load_factor))


def _both(name: str, signature: str, **options: Any) -> Callable[[Callable[..., Any]], Op]:
    """Declares an op on a resource, and its older twin on a string handle."""

    def declare(function: Callable[..., Any]) -> Op:
        Op(name, f"ref string{signature}", function, **options, **_OPTIONS)
        return Op(f"{name}V2", f"resource{signature}", function, **options, **_OPTIONS)

    return declare


def _found_shape(table_handle: Spec, keys: Spec, default_value: Spec) -> Shape | None:
    contents = table_handle.contents
    if contents is not None and contents.dims is not None:
        return keys.shape + contents.dims
    return keys.dims if default_value.dims == () and contents is None else None


@_both("LookupTableFind", ", Tin, Tout -> values: Tout", shape=_found_shape)
def find(table_handle: Array, keys: Array, default_value: Array) -> Array:
    return _table(table_handle).find(keys, default_value)


@kernel("_LookupTableFindSome", "resource, Tin, Tout, bool -> values: Tout", **_OPTIONS)
def find_some(table_handle: Array, keys: Array, default_value: Array, mask: Array) -> Array:
    """Looks only for the keys that `mask` marks. The others may be ones that the table refuses."""
    values = np.full(keys.shape, default_value, default_value.dtype)
    values[mask] = _table(table_handle).find(keys[mask], default_value)
    return values


@find_some.shape
def _find_some_shape(table_handle: Spec, keys: Spec, default_value: Spec, mask: Spec) -> Shape:
    default_value.with_rank(0, "the default value")
    return merge_shapes(keys.shape, mask.shape, "the shapes of the keys and of their mask")


@_both("LookupTableInsert", ", Tin, Tout ->")
def insert(table_handle: Array, keys: Array, values: Array) -> None:
    _table(table_handle).insert(keys, values)


@kernel("LookupTableRemoveV2", "resource, Tin ->", **_OPTIONS)
def remove(table_handle: Array, keys: Array) -> None:
    _table(table_handle).remove(keys)


@_both("LookupTableImport", ", Tin, Tout ->")
def import_entries(table_handle: Array, keys: Array, values: Array) -> None:
    _table(table_handle).replace(keys, values)


@_both("LookupTableExport", " -> keys: Tkeys, values: Tvalues")
def export(table_handle: Array, *, Tkeys: DType, Tvalues: DType) -> tuple[Array, Array]:
    table = _table(table_handle)
    if (Tkeys, Tvalues) != (table.key_dtype, table.value_dtype):
        raise invalid(f"the table maps {table.key_dtype!r} to {table.value_dtype!r}, not {Tkeys!r} to {Tvalues!r}.")
    return table.export()


@_both("LookupTableSize", " -> size: int64", shape=lambda table_handle: [])
def size(table_handle: Array) -> int:
    return len(_table(table_handle).keys)


@_both("InitializeTable", ", Tkey, Tval ->")
def _initialize(table_handle: Array, keys: Array, values: Array) -> None:
    if keys.ndim != 1:
        raise invalid(f"the keys must be a vector, but have shape {list(keys.shape)}.")
    _table(table_handle).replace(keys, values)


@_both("InitializeTableFromTextFile", ", string ->")
def initialize_from_file(
    table_handle: Array,
    filename: Array,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: bytes = b"\t",
    offset: int = 0,
) -> None:
    table, path = _table(table_handle), filename[()]
    if filename.ndim or not path:
        raise invalid(f"the filename must be one string that is not empty, but is {filename}.")
    if getattr(table, "initialized", False):
        return
    file = VocabularyFile(files.as_path(path), vocab_size, delimiter, offset)
    table.replace(file.column(key_index, table.key_dtype), file.column(value_index, table.value_dtype))
