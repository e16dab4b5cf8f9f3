from rillet._src.codecs.tensors import make_ndarray, make_tensor_proto
