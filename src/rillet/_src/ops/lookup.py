"""The public lookup tables and their initializers."""

from __future__ import annotations

from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.context import current
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.lifting import Trace, init_scope
from rillet._src.core.tensor import EagerTensor, Tensor, boxed
from rillet._src.core.trackable import Trackable
from rillet._src.core.type_specs import TensorSpec
from rillet._src.ops import casting, creation, hashing, logic, string_numbers, tables, vocabularies
from rillet._src.ops.trackable_resources import Asset, TrackableResource


def _outside(value: Any, dtype: Any = None) -> Tensor:
    """`value` as a tensor that outlives any function that is being traced."""
    context = current.get().context
    if isinstance(context, Trace) and isinstance(value, Tensor):
        value = context.lift(value)
    with init_scope():
        return convert_to_tensor(value, dtype)


class KeyValueTensorInitializer(Trackable):
    """Fills a table from a vector of keys and one of values."""

    def __init__(
        self, keys: Any, values: Any, key_dtype: Any = None, value_dtype: Any = None, name: str | None = None
    ) -> None:
        self._keys, self._values = _outside(keys, key_dtype), _outside(values, value_dtype)
        self.key_dtype, self.value_dtype = self._keys.dtype, self._values.dtype

    def initialize(self, table: Any) -> Any:
        return tables.import_entries(table.resource_handle, self._keys, self._values)


class TextFileIndex:
    """What a `TextFileInitializer` can read from a line, other than a column."""

    WHOLE_LINE, LINE_NUMBER = vocabularies.WHOLE_LINE, vocabularies.LINE_NUMBER


class TextFileInitializer(Trackable):
    """Fills a table with an entry for each line of a file. Each index is a column's number or a `TextFileIndex`."""

    def __init__(
        self,
        filename: Any,
        key_dtype: Any,
        key_index: int,
        value_dtype: Any,
        value_index: int,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        name: str | None = None,
        value_index_offset: int = 0,
    ) -> None:
        self.key_dtype, self.value_dtype = dtypes.as_dtype(key_dtype), dtypes.as_dtype(value_dtype)
        for index, dtype in (key_index, self.key_dtype), (value_index, self.value_dtype):
            if index < vocabularies.WHOLE_LINE or (index == vocabularies.LINE_NUMBER and dtype is not dtypes.int64):
                raise ValueError(f"Cannot read {dtype.name} by the index {index}. Line numbers are int64.")
        if vocab_size is not None and vocab_size < 1:
            raise ValueError(f"`vocab_size` must be at least 1, but is {vocab_size}.")
        self._filename = _outside(filename.__fspath__() if hasattr(filename, "__fspath__") else filename, dtypes.string)
        if isinstance(self._filename, EagerTensor):
            asset = filename if isinstance(filename, Asset) else Asset(self._filename)
            self._filename = self._track_trackable(asset, "_filename").asset_path
        elif self._filename.op.type == "Const":  # type: ignore[attr-defined]
            self._filename.graph.add_to_collection("asset_filepaths", self._filename)  # type: ignore[attr-defined]
        self._attrs = key_index, value_index, vocab_size, delimiter, value_index_offset

    def initialize(self, table: Any) -> Any:
        return tables.initialize_from_file(table.resource_handle, self._filename, *self._attrs)


class _Table(TrackableResource):
    """`experimental_is_anonymous` changes nothing: a table lives as long as something refers to it."""

    def __init__(self, key_dtype: Any, value_dtype: Any, default_value: Any, name: str) -> None:
        self.key_dtype, self.value_dtype, self.name = dtypes.as_dtype(key_dtype), dtypes.as_dtype(value_dtype), name
        self.default_value = _outside(default_value, self.value_dtype)
        with init_scope():
            self._resource_handle = self._create_resource()

    def _keys(self, keys: Any) -> Tensor:
        if isinstance(keys, Tensor) and keys.dtype is not self.key_dtype:
            raise TypeError(f"The table's keys are {self.key_dtype.name}, but got {keys.dtype.name}.")
        return convert_to_tensor(keys, self.key_dtype)

    def _find(self, keys: Any, default: Any, name: str | None) -> Any:
        if hasattr(keys, "with_values"):
            return keys.with_values(self._find(keys.values, default, name))
        return tables.find(self.resource_handle, self._keys(keys), default, name=name)

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        """The value of each key, or the default. The keys may be sparse or ragged."""
        return self._find(keys, self.default_value, name)

    def __getitem__(self, keys: Any) -> Any:
        return self.lookup(keys)

    def size(self, name: str | None = None) -> Tensor:
        return tables.size(self.resource_handle, name=name)

    def export(self, name: str | None = None) -> tuple[Tensor, Tensor]:
        """All keys and their values."""
        return tuple(tables.export(self.resource_handle, self.key_dtype, self.value_dtype, name=name))


class StaticHashTable(_Table):
    """A table that its initializer fills once. In a TensorFlow 1 graph, `tables_initializer()` runs that."""

    def __init__(
        self, initializer: Any, default_value: Any, name: str | None = None, experimental_is_anonymous: bool = False
    ) -> None:
        super().__init__(initializer.key_dtype, initializer.value_dtype, default_value, name or "hash_table")
        self.default_value.shape.assert_has_rank(0)
        self._initializer = initializer
        if isinstance(initializer, Trackable):
            self._track_trackable(initializer, "_initializer")
        with init_scope():
            self.initializer = self._initialize()
            context: Any = current.get().context
            if not context.eager:
                context.add_to_collection("table_initializer", self.initializer)

    def _create_resource(self) -> Tensor:
        return tables.static_table(self.key_dtype, self.value_dtype, name=self.name)

    def _initialize(self) -> Any:
        return self._initializer.initialize(self)


class StaticVocabularyTable(Trackable):
    """A static table of int64 ids, which hashes other keys into `num_oov_buckets` ids that follow its own."""

    value_dtype = dtypes.int64

    def __init__(
        self,
        initializer: Any,
        num_oov_buckets: int,
        lookup_key_dtype: Any = None,
        name: str | None = None,
        experimental_is_anonymous: bool = False,
    ) -> None:
        if num_oov_buckets < 1:
            raise ValueError(f"`num_oov_buckets` must be at least 1, but is {num_oov_buckets}.")
        own = dtypes.as_dtype(initializer.key_dtype if initializer else lookup_key_dtype or dtypes.string)
        self.key_dtype, self.name = dtypes.as_dtype(lookup_key_dtype or own), name or "string_to_id"
        if {own, self.key_dtype} != {dtypes.string} and not (own.is_integer and self.key_dtype.is_integer):
            raise TypeError(f"Keys must be all strings or all integers, but are {own.name} and {self.key_dtype.name}.")
        if initializer and initializer.value_dtype is not dtypes.int64:
            raise TypeError(f"The initializer's values must be int64, but are {initializer.value_dtype.name}.")
        self._buckets = num_oov_buckets
        self._table = initializer and self._track_trackable(StaticHashTable(initializer, -1, name), "_table")

    @property
    def resource_handle(self) -> Tensor | None:
        return self._table and self._table.resource_handle

    def _known(self) -> Tensor:
        return self._table.size() if self._table else creation.zero(dtypes.int64)

    def size(self, name: str | None = None) -> Tensor:
        return self._known() + self._buckets

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        """The id of each key. The keys may be sparse or ragged."""
        if hasattr(keys, "with_values"):
            return keys.with_values(self.lookup(keys.values, name))
        keys = convert_to_tensor(keys, self.key_dtype)
        texts = keys if self.key_dtype is dtypes.string else string_numbers.as_string(keys)
        buckets = hashing.to_hash_bucket_fast(texts, self._buckets) + self._known()
        if not self._table:
            return buckets
        ids = self._table.lookup(casting.cast(keys, self._table.key_dtype))
        return logic.select(logic.equal(ids, -1), buckets, ids, name=name)

    __getitem__ = lookup


class MutableHashTable(_Table):
    """A table that can change. Its values are shaped like `default_value`, a scalar or a vector."""

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: Any,
        name: str = "MutableHashTable",
        checkpoint: bool = True,
        experimental_is_anonymous: bool = False,
    ) -> None:
        super().__init__(key_dtype, value_dtype, default_value, name)
        if not checkpoint:
            vars(self)["_serialize_to_tensors"] = None
        elif not isinstance(self.resource_handle, EagerTensor):
            self.resource_handle.graph.add_to_collection("saveable_objects", self)  # type: ignore[attr-defined]

    def _saved_specs(self) -> dict[str, TensorSpec]:
        return {"table-keys": TensorSpec(None, self.key_dtype), "table-values": TensorSpec(None, self.value_dtype)}

    def _serialize_to_tensors(self) -> dict[str, Tensor]:
        return dict(zip(self._saved_specs(), self.export()))

    def _restore_from_tensors(self, restored_tensors: dict[str, Tensor]) -> Any:
        return tables.import_entries(self.resource_handle, *(restored_tensors[name] for name in self._saved_specs()))

    def _create_resource(self) -> Tensor:
        if not self.default_value.shape.rank:
            return tables.mutable_table(self.key_dtype, self.value_dtype, name=self.name)
        return tables.vector_table(
            self.key_dtype, self.value_dtype, value_shape=self.default_value.shape, name=self.name
        )

    def lookup(self, keys: Any, dynamic_default_values: Any = None, name: str | None = None) -> Any:  # type: ignore[override]
        """The value of each key, or else the default: the table's, one that is given, or one for each key."""
        default = self.default_value if dynamic_default_values is None else dynamic_default_values
        return self._find(keys, convert_to_tensor(default, self.value_dtype), name)

    def insert(self, keys: Any, values: Any, name: str | None = None) -> Any:
        return tables.insert(
            self.resource_handle, self._keys(keys), convert_to_tensor(values, self.value_dtype), name=name
        )

    def remove(self, keys: Any, name: str | None = None) -> Any:
        return tables.remove(self.resource_handle, self._keys(keys), name=name)


class DenseHashTable(MutableHashTable):
    """A mutable table whose keys may be vectors. `empty_key` and `deleted_key` cannot be used as keys."""

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: Any,
        empty_key: Any,
        deleted_key: Any,
        initial_num_buckets: int | None = None,
        name: str = "MutableDenseHashTable",
        checkpoint: bool = True,
        experimental_is_anonymous: bool = False,
    ) -> None:
        self._reserved = _outside(empty_key, key_dtype), _outside(deleted_key, key_dtype)
        self._buckets = initial_num_buckets
        super().__init__(key_dtype, value_dtype, default_value, name, checkpoint)

    def _create_resource(self) -> Tensor:
        attrs = {"value_shape": self.default_value.shape, "initial_num_buckets": self._buckets}
        return tables.dense_table(*self._reserved, self.value_dtype, **attrs, name=self.name)

    lookup = _Table.lookup  # type: ignore[assignment]
    insert_or_assign, erase = MutableHashTable.insert, MutableHashTable.remove


def adopt_table(held: tables.Table) -> _Table:
    """A table object for the resource of a TensorFlow 1 graph, through which it can be saved."""
    key_dtype, value_dtype = held.key_dtype, held.value_dtype
    default = EagerTensor(held.values[-1:].reshape(held.value_shape).copy(), value_dtype)
    table: _Table
    if isinstance(held, tables.StaticTable):
        table = StaticHashTable(KeyValueTensorInitializer(*held.export(), key_dtype, value_dtype), default)
    elif isinstance(held, tables.DenseTable):
        [deleted] = [key for key in held.reserved if (held.empty_key != key).any()]
        table = DenseHashTable(key_dtype, value_dtype, default, held.empty_key, deleted, held.buckets)
    else:
        table = MutableHashTable(key_dtype, value_dtype, default)
    table._resource_handle = EagerTensor(boxed(held), dtypes.resource)
    return table
