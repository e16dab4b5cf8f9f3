"""Summaries as tensors that a session fetches."""

from rillet._src.codecs.protos import Event, Summary
from rillet._src.summaries.legacy import FileWriter, histogram, image, merge, merge_all, scalar, text
