"""The types of values that have a part for each replica."""

from rillet._src.distribute.values import PerReplica
from rillet._src.distribute.variables import MirroredVariable as Mirrored
