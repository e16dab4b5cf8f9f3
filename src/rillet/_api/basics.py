from rillet._src.core.context import executing_eagerly
from rillet._src.core.conversion import convert_to_tensor, is_tensor, register_tensor_conversion_function
from rillet._src.core.dtypes import (
    DType,
    as_dtype,
    bfloat16,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    qint8,
    qint16,
    qint32,
    quint8,
    quint16,
    resource,
    string,
    uint8,
    uint16,
    uint32,
    uint64,
    variant,
)
from rillet._src.core.dtypes import bool_ as bool
from rillet._src.core.dtypes import float16 as half
from rillet._src.core.dtypes import float64 as double
from rillet._src.core.shapes import TensorShape
from rillet._src.core.tensor import Tensor
from rillet._src.ops.basic import constant, get_static_value, identity, stop_gradient

newaxis = None
