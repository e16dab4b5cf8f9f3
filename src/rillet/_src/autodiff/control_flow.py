"""Gradients of the ops that run other functions."""
