"""`random` with TensorFlow 1's names."""

# The later imports replace some names of the first on purpose.
# mypy: disable-error-code="assignment"
from rillet.random import *

# isort: split
from rillet._api.v1 import get_seed, multinomial
from rillet._api.v1 import random_poisson as poisson
from rillet.random import set_seed as set_random_seed
