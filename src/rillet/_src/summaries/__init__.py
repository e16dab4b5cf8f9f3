"""Summaries of training, in the event files that TensorBoard reads."""
