"""Starts and stops the profiler, and marks blocks for it."""

from rillet._src.summaries.profiling import Profile, ProfilerOptions, Trace, start, stop
