"""Graphs: nodes, tracing, shape inference, import and export."""
