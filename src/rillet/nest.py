"""Nested structures of lists, tuples and dicts."""

from rillet._src.core.nest import assert_same_structure, flatten, is_nested, map_structure, pack_sequence_as
