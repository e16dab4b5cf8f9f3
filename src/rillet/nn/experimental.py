"""Dropout with other sources of random numbers."""

from rillet._src.ops.dropout import general_dropout, stateless_dropout
