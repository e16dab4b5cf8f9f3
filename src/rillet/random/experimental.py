"""Random functions that TensorFlow keeps under `experimental`."""

from rillet._src.ops.random import fold_in as stateless_fold_in
from rillet._src.ops.random import split as stateless_split
from rillet._src.ops.random_generator import Generator, create_rng_state, get_global_generator, set_global_generator
from rillet._src.ops.random_sampling import stateless_shuffle
from rillet._src.ops.random_seeds import Algorithm
