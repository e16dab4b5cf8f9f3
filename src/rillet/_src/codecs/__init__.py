"""Protos, checkpoints and records: bytes to arrays and back."""
