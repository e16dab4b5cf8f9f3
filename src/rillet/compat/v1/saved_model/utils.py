"""Describing the tensors of signatures."""

from rillet._src.saving.signatures import build_tensor_info, get_tensor_from_tensor_info
