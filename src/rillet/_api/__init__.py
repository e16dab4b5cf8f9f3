"""The top-level names of `rillet`, one file per area."""
