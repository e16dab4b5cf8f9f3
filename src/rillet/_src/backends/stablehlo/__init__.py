"""Lowers functions to StableHLO, and runs that on XLA."""
