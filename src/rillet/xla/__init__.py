"""Requests for compilation, which every trace gets anyway."""

from rillet.xla import experimental
