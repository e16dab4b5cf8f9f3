"""Working with `GraphDef` messages."""

from rillet._src.graph.importer import import_graph_def
