"""Timelines of the blocks that a program marks."""

from rillet.profiler import experimental
