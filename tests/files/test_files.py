import pytest

import rillet as tf
from rillet.io import gfile


@pytest.fixture(params=["local", "file", "ram"])
def root(request, tmp_path):
    start = {"local": tmp_path, "file": f"file://{tmp_path}", "ram": f"ram://{tmp_path.name}"}[request.param]
    folder = gfile.join(start, "a[1]", "b*")
    gfile.makedirs(folder)
    return folder


def test_gfile(root):
    path = gfile.join(root, "lines.txt")
    assert (gfile.isdir(root), gfile.exists(path)) == (True, False)
    with gfile.GFile(path, "w") as file:
        file.write("é\r\n")
    with gfile.GFile(path, "ab") as file:
        file.write(b"two")
    assert (gfile.listdir(root), gfile.isdir(path)) == (["lines.txt"], False)
    with gfile.GFile(path) as file:
        assert (file.size(), file.readlines(), file.tell()) == (7, ["é\n", "two"], 7)
    with gfile.GFile(path, "rb") as file:
        file.seek(4)
        assert file.read(100) == b"two"


def test_gfile_errors(root):
    absent = gfile.GFile(gfile.join(root, "absent"))
    with pytest.raises(tf.errors.NotFoundError, match="absent"):
        absent.read()
    with pytest.raises(tf.errors.PermissionDeniedError):
        absent.write("a")
    with pytest.raises(tf.errors.NotFoundError):
        gfile.listdir(absent.name)
    with pytest.raises(tf.errors.InvalidArgumentError, match="'x'"):
        gfile.GFile(root, "x")
    with pytest.raises(tf.errors.UnimplementedError, match="nonsense://"):
        gfile.exists("nonsense://a")


def test_file_ops(tmp_path, tensorflow):
    for name in ["new/a.txt", "new/b.txt", "new/c.bin", "other/a.txt"]:
        tf.raw_ops.WriteFile(f"{tmp_path}/{name}", b"\0" + name.encode())
        assert tensorflow.io.read_file(f"{tmp_path}/{name}").numpy() == b"\0" + name.encode()
        assert tf.raw_ops.ReadFile(f"{tmp_path}/{name}").numpy() == b"\0" + name.encode()
    for patterns in [["*/a.txt"], ["new/[^a].*", "other/a.txt"], ["new/?"], ["absent/*"]]:
        full = [f"{tmp_path}/{pattern}" for pattern in patterns]
        assert tf.raw_ops.MatchingFiles(full).numpy().tolist() == tensorflow.io.matching_files(full).numpy().tolist()
    with pytest.raises(tf.errors.NotFoundError, match="ReadFile"):
        tf.raw_ops.ReadFile(f"{tmp_path}/absent")
    with pytest.raises(tf.errors.FailedPreconditionError):
        tf.raw_ops.ReadFile(str(tmp_path))
