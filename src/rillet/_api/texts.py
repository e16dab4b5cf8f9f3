from rillet._src.ops.hashing import fingerprint
from rillet._src.ops.printing import print
from rillet._src.ops.ragged_strings import as_string
from rillet._src.ops.ragged_tensor import RaggedTensor, RaggedTensorSpec
from rillet._src.ops.sparse_tensor import SparseTensor, SparseTensorSpec
