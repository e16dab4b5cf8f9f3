"""Lookup tables that can change."""

from rillet._src.ops.lookup import DenseHashTable, MutableHashTable
