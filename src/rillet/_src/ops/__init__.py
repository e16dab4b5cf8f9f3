"""Every op, one file per family. Families import each other as modules, since their gradients form cycles."""

from rillet._src.ops import operators as operators
from rillet._src.ops import packing as packing
