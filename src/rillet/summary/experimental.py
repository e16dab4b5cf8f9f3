"""The default step, and the parts that new kinds of summary are made of."""

from rillet._src.summaries.writers import get_step, set_step, summary_scope, write_raw_pb
