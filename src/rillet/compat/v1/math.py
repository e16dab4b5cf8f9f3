"""`math` with TensorFlow 1's arguments."""

import rillet.math as _current
from rillet._src.graph import legacy as _legacy
from rillet.math import *

_REDUCTION = "input_tensor axis keepdims name reduction_indices=axis keep_dims=keepdims"
reduce_all = _legacy.older(_current.reduce_all, _REDUCTION)
reduce_any = _legacy.older(_current.reduce_any, _REDUCTION)
reduce_logsumexp = _legacy.older(_current.reduce_logsumexp, _REDUCTION)
reduce_max = _legacy.older(_current.reduce_max, _REDUCTION)
reduce_mean = _legacy.older(_current.reduce_mean, _REDUCTION)
reduce_min = _legacy.older(_current.reduce_min, _REDUCTION)
reduce_prod = _legacy.older(_current.reduce_prod, _REDUCTION)
reduce_sum = _legacy.older(_current.reduce_sum, _REDUCTION)
argmax = _legacy.older(_current.argmax, "input axis name dimension=axis output_type")
argmin = _legacy.older(_current.argmin, "input axis name dimension=axis output_type")
bincount = _legacy.older(_current.bincount, "arr weights minlength maxlength dtype")
confusion_matrix = _legacy.older(_current.confusion_matrix, "labels predictions num_classes dtype name weights")
count_nonzero = _legacy.older(
    _current.count_nonzero,
    "input_tensor=input axis keepdims dtype name reduction_indices=axis keep_dims=keepdims input",
)
in_top_k = _legacy.older(_current.in_top_k, "predictions targets k name")
log_softmax = _legacy.older(_current.log_softmax, "logits axis name dim=axis")
softmax = _legacy.older(_current.softmax, "logits axis name dim=axis")
