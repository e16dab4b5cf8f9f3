"""`sparse` with TensorFlow 1's placeholder."""

from rillet._src.graph.building import sparse_placeholder as placeholder
from rillet.sparse import *
