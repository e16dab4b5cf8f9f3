"""Sharing memory with other array libraries."""

from rillet._src.core.dlpack import from_dlpack, to_dlpack
