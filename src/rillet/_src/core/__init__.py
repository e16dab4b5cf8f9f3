"""Dtypes, shapes, errors, tensors, the op registry and the one dispatch point."""
