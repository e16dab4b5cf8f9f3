"""Random numbers."""

from rillet._src.ops.candidates import (
    all_candidate_sampler,
    fixed_unigram_candidate_sampler,
    log_uniform_candidate_sampler,
    uniform_candidate_sampler,
)
from rillet._src.ops.random import (
    fold_in,
    normal,
    split,
    stateless_normal,
    stateless_truncated_normal,
    stateless_uniform,
    truncated_normal,
    uniform,
)
from rillet._src.ops.random_generator import Generator, create_rng_state, get_global_generator, set_global_generator
from rillet._src.ops.random_sampling import (
    categorical,
    gamma,
    poisson,
    shuffle,
    stateless_binomial,
    stateless_categorical,
    stateless_gamma,
    stateless_parameterized_truncated_normal,
    stateless_poisson,
)
from rillet._src.ops.random_seeds import Algorithm, set_seed
from rillet.random import experimental
