"""Native lookups in tables that no longer change."""

from __future__ import annotations

import numpy as np

from rillet._src.backends.cpu.routines import DeclinedError, Routine
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array
from rillet._src.ops.tables import StaticTable
from rillet._src.runtime.native_kernels.searching import SPREAD, numbered, slot_of

_EVERY_KEY = np.empty(0, bool)


@Routine
def _look_up(
    wanted: Array, mask: Array, default: Array, keys: Array, table: Array, shift: int, spread: int, values: Array,
    found: Array,
) -> None:  # fmt: skip
    for position in range(len(wanted)):
        number = table[slot_of(wanted, position, keys, table, shift, spread)] if not len(mask) or mask[position] else 0
        found[position] = values[number - 1] if number else default[0]


def find(attrs: Attrs, handle: Array, keys: Array, default: Array, mask: Array = _EVERY_KEY) -> list[Array]:
    table = handle.item()
    if type(table) is not StaticTable or not table.initialized or default.ndim:
        raise DeclinedError
    if attrs.input_dtypes[1:3] != (table.key_dtype, table.value_dtype):
        raise DeclinedError
    if keys.dtype.kind == "f" or (mask is not _EVERY_KEY and mask.shape != keys.shape):
        raise DeclinedError
    if table.index is None:
        table.index = numbered(table.export()[0], np.dtype(np.int32))[:3]
    found = np.empty(keys.shape, default.dtype)
    _look_up(keys, mask, default, *table.index, SPREAD, table.values, found)
    return [found]
