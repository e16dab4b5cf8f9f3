import numpy as np
import pytest
from harness import assert_close, floats, ints, strings
from hypothesis import given
from hypothesis.extra import numpy as arrays

import rillet as tf
from rillet._src.codecs import protos

PACKAGES = {"BoolValue": "google.protobuf", "SnapshotMetadataRecord": "tensorflow.data.experimental"}
OPTIONS = {"ConfigProto", "GPUOptions", "RewriterConfig", "RunOptions", "RunMetadata"}  # Declared in part.


def described(field):
    target = field.message_type or field.enum_type
    in_group = field.containing_oneof is not None
    return field.number, field.type, field.is_repeated, field.is_packed, in_group, target and target.name


def check_message(mine, theirs):
    wanted = {field.name: described(field) for field in theirs.fields}
    got = {field.name: described(field) for field in mine.fields}
    assert got == ({name: wanted[name] for name in got} if mine.name in OPTIONS else wanted)
    for enum in (field.enum_type for field in mine.fields if field.enum_type):
        other = theirs.file.pool.FindEnumTypeByName(enum.full_name)
        assert {v.name: v.number for v in enum.values} == {v.name: v.number for v in other.values}
    for nested in mine.nested_types:
        check_message(nested, theirs.nested_types_by_name[nested.name])


def test_messages_are_tensorflows(tensorflow):
    from tensorflow.core.protobuf import snapshot_pb2, tensor_bundle_pb2  # noqa: F401
    from tensorflow.core.util import saved_tensor_slice_pb2

    pool = saved_tensor_slice_pb2.DESCRIPTOR.pool
    for name, mine in protos.GraphDef.DESCRIPTOR.file.message_types_by_name.items():
        package = PACKAGES.get(name, "tensorflow")
        check_message(mine, pool.FindMessageTypeByName(f"{package}.{name}"))


def test_unknown_fields_survive(tensorflow):
    theirs = tensorflow.compat.v1.ConfigProto(allow_soft_placement=True, experimental={"use_tfrt": True})
    assert type(theirs).FromString(protos.adopt(protos.ConfigProto, theirs).SerializeToString()) == theirs


NUMBERS = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
WHOLE = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]


@pytest.mark.parametrize("shape", [(), (1,), (0, 2), (2, 3)])
def test_tensors_cross_both_ways(shape, tensorflow):
    values = [floats(*shape, dtype=name) for name in NUMBERS] + [ints(*shape, dtype=name) for name in WHOLE]
    for array in [*values, np.full(shape, b"a", object), strings([b"a\0", b""])]:
        assert_close(tf.make_ndarray(tensorflow.make_tensor_proto(array)), array, 0)
        assert_close(tensorflow.make_ndarray(tf.make_tensor_proto(array)), array, 0)


@pytest.mark.parametrize("values", [[1.5, 2.5], [7], [b"a", b"b\0"], [1j, 2j], np.zeros(0, np.float32)])
def test_the_last_value_repeats(values, tensorflow):
    theirs = tensorflow.make_tensor_proto(values, shape=[2, 3])
    wanted = tensorflow.io.parse_tensor(theirs.SerializeToString(), theirs.dtype).numpy()
    assert_close(tf.make_ndarray(theirs), wanted, 0)
    assert_close(tf.make_ndarray(tf.make_tensor_proto(values, shape=[2, 3])), wanted, 0)


@given(arrays.arrays(arrays.floating_dtypes(endianness="="), arrays.array_shapes(min_dims=0, min_side=0)))
def test_round_trip(array):
    np.testing.assert_array_equal(tf.make_ndarray(tf.make_tensor_proto(array)), array, strict=True)


def test_bad_tensors_are_refused():
    with pytest.raises(ValueError, match=r"does not fit its shape \[3\]"):
        tf.make_ndarray(protos.TensorProto(dtype=1, tensor_shape={"dim": [{"size": 3}]}, tensor_content=b"1234"))
    with pytest.raises(TypeError, match="DT_INT4"):
        tf.make_ndarray(protos.TensorProto(dtype="DT_INT4"))
    with pytest.raises(ValueError, match="holds 2 elements"):
        tf.make_tensor_proto([1, 2, 3], shape=[2])
