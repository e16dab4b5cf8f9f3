"""Finding the machines of a cluster."""

from rillet._src.distribute.setups import TPUClusterResolver
