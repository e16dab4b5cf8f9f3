import shutil

import numpy as np
import pytest
from harness import assert_close, floats, ints, strings
from hypothesis import given
from hypothesis import strategies as st

import rillet as tf
from rillet._src.codecs import sorted_table

VALUES = {
    "half": floats(3, dtype="float16"),
    "single": floats(4, 6),
    "double": floats(dtype="float64"),
    "complex": floats(2, dtype="complex64"),
    "bytes": ints(5, dtype="int8", low=-9),
    "long": ints(2, 2, dtype="int64"),
    "flags": ints(4, dtype="bool", high=2),
    "flag": np.array(True),
    "empty": floats(0, 3),
    "words": strings([[b"", b"a\0"], [b"\xff" * 300, b"z"]]),
}
TALL = floats(9000, 2)  # Its parts start at offsets that take one, two and three bytes in a key.
PARTS = {"9000 2 0,10:-": TALL[:10], "9000 2 10,90:-": TALL[10:100], "9000 2 100,8400:0,2": TALL[100:8500]}
PARTS["9000 2 8500,500:-"] = TALL[8500:]


@pytest.fixture(scope="module")
def folder(tensorflow, tmp_path_factory):
    """Both formats, each in two shards, with one tensor split across them. The name would match nothing as a glob."""
    plain = tmp_path_factory.mktemp("checkpoints")
    items = [(name, "", value) for name, value in VALUES.items()] + [("tall", *part) for part in PARTS.items()]
    ops = tensorflow.raw_ops
    for shard in range(2):
        names, slices, values = map(list, zip(*items[shard::2]))
        ops.SaveV2(prefix=f"{plain}/part{shard}", tensor_names=names, shape_and_slices=slices, tensors=values)
        filename = f"{plain}/v1-{shard:05}-of-00002"
        ops.SaveSlices(filename=filename, tensor_names=names, shapes_and_slices=slices, data=values)
    parts = [f"{plain}/part0", f"{plain}/part1"]
    ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=f"{plain}/v2", delete_old_dirs=False)
    return plain.rename(plain.with_name("layers=[64,32]"))


@pytest.fixture(params=["v2", "v1-?????-of-00002"])
def prefix(request, folder):
    return f"{folder}/{request.param}"


def test_reader(prefix):
    reader, everything = tf.train.load_checkpoint(prefix), VALUES | {"tall": TALL}
    assert tf.train.list_variables(prefix) == sorted((name, list(x.shape)) for name, x in everything.items())
    assert reader.get_variable_to_dtype_map() == {name: tf.as_dtype(x.dtype) for name, x in everything.items()}
    for name, value in everything.items():
        assert reader.has_tensor(name)
        assert_close(reader.get_tensor(name), value, 0)
    assert_close(tf.train.load_variable(prefix, "single:0"), VALUES["single"], 0)
    assert not reader.has_tensor("absent")
    with pytest.raises(tf.errors.NotFoundError, match="absent"):
        reader.get_tensor("absent")


def test_restore_ops(prefix):
    ops = tf.raw_ops
    names, slices = ["tall", "single", "words"], ["9000 2 5,200:1,1", "4 6 -:2,3", ""]
    got = ops.RestoreV2(prefix, names, slices, dtypes=[tf.float32, tf.float32, tf.string])
    for tensor, wanted in zip(got, [TALL[5:205, 1:], VALUES["single"][:, 2:5], VALUES["words"]], strict=True):
        assert_close(tensor, wanted, 0)
    assert_close(ops.Restore(prefix, "long", dt=tf.int64), VALUES["long"])
    assert_close(ops.RestoreSlice(prefix, "tall", "9000 2 10,90:-", dt=tf.float32), TALL[10:100], 0)
    for name, part, dtype, message in [
        ("single", "", tf.int32, "saved as float32"),
        ("single", "4 7 -:-", tf.float32, r"saved as \[4, 6\]"),
        ("single", "4 6 3,2:-", tf.float32, "do not lie within"),
        ("single", "nonsense", tf.float32, "not a shape and a slice"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            ops.RestoreV2(prefix, [name], [part], dtypes=[dtype])


def test_object_checkpoint(tensorflow, tmp_path):
    variable = tensorflow.Variable(floats(3, dtype="bfloat16"))
    checkpoint = tensorflow.train.Checkpoint(a=variable)
    checkpoint.save(tmp_path / "first" / "ckpt")
    newest = checkpoint.save(tmp_path / "first" / "ckpt")
    assert tf.train.latest_checkpoint(tmp_path / "first") == newest
    assert tf.train.list_variables(tmp_path / "first") == tensorflow.train.list_variables(newest)
    assert tf.train.load_checkpoint(newest).debug_string() == tensorflow.train.load_checkpoint(newest).debug_string()
    key = "_CHECKPOINTABLE_OBJECT_GRAPH"
    assert tf.train.load_variable(newest, key) == tensorflow.train.load_variable(newest, key)
    moved = (tmp_path / "first").rename(tmp_path / "second")
    (moved / "checkpoint").write_text('model_checkpoint_path: "C:\\\\author\\\\ckpt-2"')
    assert_close(tf.train.load_variable(moved, "a/.ATTRIBUTES/VARIABLE_VALUE"), variable.numpy(), 0)


def test_absent_checkpoints(tmp_path):
    assert tf.train.latest_checkpoint(tmp_path) is None
    with pytest.raises(ValueError, match="no `checkpoint` file"):
        tf.train.load_checkpoint(tmp_path)
    with pytest.raises(tf.errors.NotFoundError, match=r"absent\.index"):
        tf.train.load_checkpoint(tmp_path / "absent")


@given(name=st.sampled_from(["v2.index", "v2.data-00000-of-00002"]), place=st.floats(0, 0.9), cut=st.booleans())
def test_damage_is_found(folder, name, place, cut):
    copy = shutil.copytree(folder, folder.with_name("damaged"), dirs_exist_ok=True)
    data = bytearray((copy / name).read_bytes())
    position = int(place * (len(data) - 100))  # Past that lie an index's padding and unused metadata.
    data[position] ^= 0x10
    (copy / name).write_bytes(data[:position] if cut else data)
    with pytest.raises(tf.errors.DataLossError):
        reader = tf.train.load_checkpoint(copy / "v2")
        for key in reader.get_variable_to_shape_map():
            reader.get_tensor(key)


def test_snappy():
    literals = b"\x08abc" + b"\xf0\x45" + b"x" * 70
    copies = b"\x05\x49" + b"\x1a\x02\x00" + b"\x07\x55\x00\x00\x00"  # With 1, 2 and 4 bytes of distance.
    wanted = b"abc" + b"x" * 70 + b"abcxx" + b"x" * 7 + b"ab"
    assert sorted_table.decompress(bytes([len(wanted)]) + literals + copies) == wanted
    assert sorted_table.decompress(b"\x09\x04ab\x0d\x02") == b"ababababa"
    with pytest.raises(ValueError, match="before its start"):
        sorted_table.decompress(b"\x09\x04ab\x0d\x03")
