"""The building blocks of neural networks."""

from rillet._src.ops.activations import (
    bias_add,
    crelu,
    elu,
    gelu,
    leaky_relu,
    log_softmax,
    relu,
    relu6,
    selu,
    silu,
    softmax,
    softplus,
    softsign,
)
from rillet._src.ops.candidates import (
    all_candidate_sampler,
    compute_accidental_hits,
    fixed_unigram_candidate_sampler,
    nce_loss,
    sampled_softmax_loss,
)
from rillet._src.ops.convolution import (
    atrous_conv2d,
    atrous_conv2d_transpose,
    conv1d,
    conv1d_transpose,
    conv2d,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
    conv_transpose,
    convolution,
    depthwise_conv2d,
    depthwise_conv2d_backprop_filter,
    depthwise_conv2d_backprop_input,
    separable_conv2d,
    with_space_to_batch,
)
from rillet._src.ops.ctc import collapse_repeated, ctc_loss, ctc_unique_labels
from rillet._src.ops.ctc_decoding import ctc_beam_search_decoder, ctc_greedy_decoder
from rillet._src.ops.dropout import dropout
from rillet._src.ops.embedding import embedding_lookup, embedding_lookup_sparse, safe_embedding_lookup_sparse
from rillet._src.ops.fractional_pooling import fractional_avg_pool, fractional_max_pool
from rillet._src.ops.losses import (
    compute_average_loss,
    l2_loss,
    log_poisson_loss,
    scale_regularization_loss,
    sigmoid_cross_entropy_with_logits,
    softmax_cross_entropy_with_logits,
    sparse_softmax_cross_entropy_with_logits,
    weighted_cross_entropy_with_logits,
)
from rillet._src.ops.normalization import (
    batch_norm_with_global_normalization,
    batch_normalization,
    local_response_normalization,
    moments,
    normalize_moments,
    sufficient_statistics,
    weighted_moments,
)
from rillet._src.ops.norms import l2_normalize
from rillet._src.ops.patches import dilation2d, erosion2d
from rillet._src.ops.pooling import (
    avg_pool,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    max_pool_with_argmax,
    pool,
)
from rillet._src.ops.ranking import approx_max_k, approx_min_k, isotonic_regression
from rillet._src.ops.rearranging import depth_to_space, space_to_depth
from rillet._src.ops.rearranging import space_to_batch_nd as space_to_batch
from rillet._src.ops.reductions import zero_fraction
from rillet._src.ops.searching import in_top_k, top_k
from rillet._src.ops.transcendental import sigmoid, tanh
from rillet.nn import experimental

lrn = local_response_normalization
swish = silu
