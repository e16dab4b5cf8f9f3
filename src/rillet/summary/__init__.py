"""Summaries of training, for TensorBoard."""

from rillet._src.summaries.kinds import audio, histogram, image, scalar, text
from rillet._src.summaries.profiling import trace_export, trace_off, trace_on
from rillet._src.summaries.writers import (
    SummaryWriter,
    create_file_writer,
    create_noop_writer,
    flush,
    record_if,
    should_record_summaries,
    write,
)
from rillet.summary import experimental
