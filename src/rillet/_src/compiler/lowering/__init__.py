"""How each core op becomes values, one file per family. Back ends see only what these rules produce."""

from rillet._src.compiler.lowering import contractions, elementwise, indexing, movement, pooling, reductions
from rillet._src.compiler.lowering.registry import LOWERINGS

__all__ = ["LOWERINGS", "contractions", "elementwise", "indexing", "movement", "pooling", "reductions"]
