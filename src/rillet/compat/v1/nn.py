"""The building blocks of neural networks, with TensorFlow 1's arguments."""

# The later imports replace some names of the first on purpose.
# mypy: disable-error-code="assignment"
from rillet.nn import *

# isort: split
from rillet._src.ops.candidates import log_uniform_candidate_sampler, uniform_candidate_sampler
from rillet._src.ops.candidates import nce_loss_v1 as nce_loss
from rillet._src.ops.candidates import sampled_softmax_loss_v1 as sampled_softmax_loss
from rillet._src.ops.convolution import conv2d_backprop_filter
from rillet._src.ops.convolution import depthwise_conv2d as depthwise_conv2d_native
from rillet._src.ops.convolution import depthwise_conv2d_backprop_filter as depthwise_conv2d_native_backprop_filter
from rillet._src.ops.convolution import depthwise_conv2d_backprop_input as depthwise_conv2d_native_backprop_input
from rillet._src.ops.convolution_kernels import VOLUMETRIC as _VOLUMETRIC
from rillet._src.ops.ctc import ctc_loss as ctc_loss_v2
from rillet._src.ops.ctc import ctc_loss_v1 as ctc_loss
from rillet._src.ops.ctc_decoding import ctc_beam_search_decoder as ctc_beam_search_decoder_v2
from rillet._src.ops.ctc_decoding import ctc_beam_search_decoder_v1 as ctc_beam_search_decoder
from rillet._src.ops.embedding import lookup as embedding_lookup
from rillet._src.ops.embedding import lookup_sparse as embedding_lookup_sparse
from rillet._src.ops.embedding import safe_lookup_sparse as safe_embedding_lookup_sparse
from rillet._src.ops.fractional_pooling import fractional_avg_pool_op as fractional_avg_pool
from rillet._src.ops.fractional_pooling import fractional_max_pool_op as fractional_max_pool
from rillet._src.ops.networks_v1 import (
    avg_pool,
    batch_norm_with_global_normalization,
    conv1d,
    conv2d,
    conv2d_backprop_input,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
    convolution,
    crelu,
    depth_to_space,
    depthwise_conv2d,
    dilation2d,
    dropout,
    erosion2d,
    in_top_k,
    log_softmax,
    max_pool,
    max_pool_with_argmax,
    moments,
    pool,
    relu_layer,
    separable_conv2d,
    softmax,
    softmax_cross_entropy_with_logits,
    softmax_cross_entropy_with_logits_v2,
    space_to_batch,
    space_to_depth,
    sufficient_statistics,
    weighted_cross_entropy_with_logits,
    weighted_moments,
    xw_plus_b,
)
from rillet._src.ops.normalization import fused_batch_norm
from rillet._src.ops.pooling import avg_pool as avg_pool_v2
from rillet._src.ops.pooling import max_pool as max_pool_v2

avg_pool2d = avg_pool
conv3d_backprop_filter = conv3d_backprop_filter_v2 = _VOLUMETRIC.backprop_filter
