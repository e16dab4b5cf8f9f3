"""Working with `GraphDef` messages, and freezing them."""

from rillet._src.training.freezing import convert_variables_to_constants, extract_sub_graph, remove_training_nodes
from rillet.graph_util import *
