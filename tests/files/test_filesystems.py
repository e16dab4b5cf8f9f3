"""One suite for every filesystem. TensorFlow takes it too, on the schemes that it has."""

import errno
import fnmatch
import io
import os
import pickle
import uuid
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rillet
from rillet import errors, runtime
from rillet._src.files import access, patterns, schemes
from rillet.io import gfile

TEXT = "é1\n234"


class Bare:
    """A file with no more than the contract asks for."""

    def __init__(self, file):
        self.read, self.seek, self.write, self.close = file.read, file.seek, file.write, file.close


class Minimal(runtime.Filesystem):
    """Only the six basic operations, on local files, so that everything else is a fallback."""

    def open(self, path, mode):
        return Bare(open(path.partition("://")[2], f"{mode}b", buffering=0))

    def stat(self, path):
        path = path.partition("://")[2]
        return runtime.FileStatistics(os.path.getsize(path), os.stat(path).st_mtime_ns, os.path.isdir(path))

    def children(self, path):
        return os.listdir(path.partition("://")[2])

    def create_dir(self, path):
        os.mkdir(path.partition("://")[2])

    def delete_file(self, path):
        os.unlink(path.partition("://")[2])

    def delete_dir(self, path):
        os.rmdir(path.partition("://")[2])


@pytest.fixture(autouse=True)
def plugins(cloud, monkeypatch):
    monkeypatch.setattr(schemes, "_registered", dict(schemes._registered))
    runtime.register_filesystem("minimal", Minimal)


class Place:
    """A folder with the file `f`, the folder `d` with `g` and `e` in it, and the folder `empty`."""

    def __init__(self, tf, kind, tmp_path):
        name = uuid.uuid4().hex
        starts = {"local": tmp_path, "gs": f"gs://bucket/{name}", "ram": f"ram://{name}", "memory": f"memory://{name}"}
        self.tf, self.gfile, self.kind, self.root = tf, tf.io.gfile, kind, str(starts.get(kind, f"{kind}://{tmp_path}"))
        for folder in "d/e", "empty":
            self.gfile.makedirs(self / folder)
        for file in "f", "d/g":
            self.write(file, TEXT)

    def __truediv__(self, name):
        return f"{self.root}/{name}"

    def write(self, name, data, mode="w"):
        with self.gfile.GFile(self / name, mode) as file:
            file.write(data)

    def read(self, name, mode="r"):
        with self.gfile.GFile(self / name, mode) as file:
            return file.read()

    def names(self, name=""):
        return sorted(each.rstrip("/") for each in self.gfile.listdir(self / name))

    def raises(self, name):
        return pytest.raises(getattr(self.tf.errors, f"{name}Error"))


OURS = ["local", "file", "ram", "gs", "memory", "minimal"]


def _place(request, tmp_path):
    library, _, kind = request.param.rpartition(" ")
    return Place(request.getfixturevalue(library) if library else rillet, kind, tmp_path)


@pytest.fixture(params=[*OURS, "tensorflow local", "tensorflow ram"])
def at(request, tmp_path):
    return _place(request, tmp_path)


@pytest.fixture(params=[*OURS, "tensorflow local"])
def strict(request, tmp_path):
    """TensorFlow's `ram://` checks next to nothing."""
    return _place(request, tmp_path)


@pytest.fixture(params=OURS)
def ours(request, tmp_path):
    return _place(request, tmp_path)


def test_looking(at):
    assert [(at.gfile.exists(at / x), at.gfile.isdir(at / x)) for x in ["f", "d", "empty", "no", "f/x"]] == [
        (True, False), (True, True), (True, True), (False, False), (False, False)
    ]  # fmt: skip
    assert (at.names(), at.names("empty")) == (["d", "empty", "f"], [])
    file, folder = at.gfile.stat(at / "f"), at.gfile.stat(at / "d")
    assert (file.length, file.is_directory, folder.is_directory) == (7, False, True)
    assert file.mtime_nsec > 10**18 or at.tf is not rillet
    for function, name in [("listdir", "f"), *((each, "no") for each in ["listdir", "stat", "remove", "rmtree"])]:
        with at.raises("NotFound"):
            getattr(at.gfile, function)(at / name)


def test_walk(at):
    def walked(**arguments):
        return [
            (top.removeprefix(at.root).strip("/"), sorted(each.rstrip("/") for each in folders), files)
            for top, folders, files in at.gfile.walk(at / "d", **arguments)
        ]

    assert walked() == [("d", ["e"], ["g"]), ("d/e", [], [])] == walked(topdown=False)[::-1]
    assert list(at.gfile.walk(at / "no")) == []


def test_glob(at):
    at.write("a*b", "")
    for pattern, names in {
        "*": ["a*b", "d", "empty", "f"], "?": ["d", "f"], "*/?": ["d/e", "d/g"], "[a-e]": ["d"], "[^d]": ["f"],
        "*/g": ["d/g"], "d?g": [], "emp": [], r"*\**": ["a*b"], "no/*": [], "[": [], "f": ["f"], "d*/": ["d"],
    }.items():  # fmt: skip
        assert sorted(at.gfile.glob(at / pattern)) == [at / name for name in names], pattern
    assert at.gfile.glob([at / "f", at / "d/g*"]) == [at / "f", at / "d/g"]


def test_modes(at):
    at.write("f", b"ab", "wb")
    at.write("f", "c\r\n", "a")
    at.write("new", "x", "ab")
    assert (at.read("f", "rb"), at.read("new")) == (b"abc\r\n", "x")
    assert at.gfile.GFile(at / "f").readlines() == ["abc\n"]
    with at.gfile.GFile(at / "new", "a+") as file:
        assert file.read(1) == "x"
        file.write("yz")
        file.flush()
        assert (file.tell(), file.size(), at.read("new")) == (1, 3, "xyz")
    with at.gfile.GFile(at / "new", "w+") as file:
        file.write("12")
        file.flush()
        assert (file.read(), file.seek(1), file.read()) == ("12", None, "2")
    at.gfile.GFile(at / "new", "r+").close()
    assert at.read("new") == "12"
    at.write("new", "3", "r+")
    at.gfile.GFile(at / "touched", "w").close()
    assert (at.read("new"), at.read("touched")) == ("3", "")


def test_reading(at):
    with at.gfile.GFile(at / "f") as file:
        assert (file.size(), file.read(2), file.readline(), file.tell(), file.read(99)) == (7, "é", "1\n", 4, "234")
        assert (file.seek(-2, 2), file.seek(1, 1), next(file), file.readline()) == (None, None, "4", "")
        for error, arguments in ("OutOfRange", [8]), ("InvalidArgument", [-1]), ("InvalidArgument", [0, 3]):
            with at.raises(error):
                file.seek(*arguments)
        assert not file.closed
    assert file.closed


def test_misuse(at):
    absent = at.gfile.GFile(at / "no")
    with at.raises("NotFound"):
        absent.read()
    at.write("no", "late")
    assert absent.read() == "late"
    with at.raises("PermissionDenied"):
        absent.write("a")
    with at.raises("PermissionDenied"):
        at.gfile.GFile(at / "f", "a").read()
    with at.raises("InvalidArgument"):
        at.gfile.GFile(at / "f", "rt")
    with at.raises("Unimplemented"):
        at.gfile.exists("nonsense://a")


def test_copy_and_rename(at):
    at.write("other", "old")
    for move in at.gfile.copy, at.gfile.rename:
        with at.raises("AlreadyExists"):
            move(at / "f", at / "other")
        with at.raises("NotFound"):
            move(at / "no", at / "other", overwrite=True)
    assert at.read("other") == "old"
    at.gfile.copy(at / "f", at / "copy")
    at.write("f", "!", "a")
    at.gfile.rename(at / "copy", at / "other", overwrite=True)
    at.gfile.mkdir(at / "d")
    at.gfile.mkdir(at / "f")
    at.gfile.rmtree(at / "d")
    at.gfile.remove(at / "f")
    assert (at.read("other"), at.gfile.exists(at / "copy"), at.gfile.exists(at / "d/g")) == (TEXT, False, False)


def test_folders_move(strict):
    strict.gfile.rename(strict / "d", strict / "moved")
    strict.gfile.rename(strict / "moved", strict / "empty", overwrite=True)
    assert (strict.names(), strict.names("empty"), strict.read("empty/g")) == (["empty", "f"], ["e", "g"], TEXT)
    with strict.raises("InvalidArgument"):
        strict.gfile.rename(strict / "empty", strict / "empty/e/inner")


def test_the_wrong_kind_of_entry(strict):
    at, files = strict, strict.gfile
    for attempt in [
        lambda: files.mkdir(at / "f/x"), lambda: files.makedirs(at / "f"), lambda: files.makedirs(at / "f/x/y"),
        lambda: files.remove(at / "d"), lambda: files.remove(at / "empty"), lambda: at.read("d"),
        lambda: at.read("f/x"), lambda: at.write("d", "a"), lambda: at.write("f/x", "a"),
        lambda: files.copy(at / "f", at / "d", True), lambda: files.rename(at / "f", at / "d", True),
        lambda: files.rename(at / "d", at / "f", True), lambda: files.rename(at / "empty", at / "d", True),
        lambda: files.rename(at / "d/g", at / "f/x"),
    ]:  # fmt: skip
        with at.raises("FailedPrecondition"):
            attempt()
    assert (at.names(), at.names("d"), at.read("f")) == (["d", "empty", "f"], ["e", "g"], TEXT)


def test_paths_are_normalized(strict):
    assert strict.read("no/..//./d/g") == TEXT
    assert strict.gfile.glob(strict / "/d/../d/g*") == [strict / "/d/../d/g"]


def test_a_missing_parent(at):
    if at.kind in ("ram", "gs"):
        at.write("x/y/z", "a")
        assert (at.gfile.isdir(at / "x"), at.names("x/y")) == (True, ["z"])
    elif at.kind != "memory":
        for attempt in lambda: at.write("x/y", "a"), lambda: at.gfile.copy(at / "f", at / "x/y"):
            with at.raises("NotFound"):
                attempt()


def test_only_glob_reads_patterns(ours):
    for name in ["*", "[f]", "?", "a b#1?generation=2%2F{}", "é:x"]:
        assert not gfile.exists(ours / name)
        ours.write(name, name)
        gfile.copy(ours / name, ours / f"{name}*")
        gfile.remove(ours / name)
        gfile.rename(ours / f"{name}*", ours / name)
        assert (ours.read(name), name in ours.names()) == (name, True)
        gfile.rmtree(ours / name)
    assert ours.names() == ["d", "empty", "f"]


def test_the_contract(ours):
    filesystem = runtime.get_filesystem(ours.root.rpartition("://")[0])

    def path(name):
        return (ours / name).removeprefix("file://")

    ours.write("digits", "0123456789")
    ours.write("nothing", "")
    assert (filesystem.read(path("digits"), 0, 6), filesystem.size(path("digits"))) == (b"012345", 10)
    assert bytes(filesystem.map(path("digits"))) == b"0123456789"
    for offset, data in (6, b"6789"), (10, b""), (20, b""):
        with pytest.raises(errors.OutOfRangeError) as caught:
            filesystem.read(path("digits"), offset, 6)
        assert caught.value.data == data
    for method, name, error in [
        ("map", "nothing", "InvalidArgument"), ("create_dir", "d", "AlreadyExists"), ("delete_dir", "no", "NotFound"),
        ("children", "f", "FailedPrecondition"), ("delete_dir", "d", "FailedPrecondition"),
        ("delete_dir", "f", "FailedPrecondition"), ("size", "d", "FailedPrecondition"),
        ("stat", "f/x", "FailedPrecondition"), ("delete_recursively", "no", "NotFound"),
    ]:  # fmt: skip
        with ours.raises(error) as caught:
            getattr(filesystem, method)(path(name))
    assert caught.value.undeleted == (0, 1)
    with ours.raises("FailedPrecondition"):
        gfile.copy(ours / "d", ours / "copy")
    assert filesystem.delete_recursively(path("d")) == (0, 0)


def test_a_file_survives_being_moved_onto_itself(ours):
    for move in gfile.copy, gfile.rename:
        for spelling in "f", "./f", "d/../f", "/f":
            move(ours / "f", ours / spelling, overwrite=True)
    gfile.rename(ours / "d", ours / "d/", overwrite=True)
    assert (ours.read("f"), ours.read("d/g")) == (TEXT, TEXT)


@pytest.mark.parametrize("move", [gfile.copy, gfile.rename])
@pytest.mark.parametrize("scheme", ["", "minimal://", "local://"])
def test_a_file_survives_being_moved_onto_its_alias(move, scheme, tmp_path):
    for number, alias in enumerate(["hard", "soft", "folder/f"] * 2):
        root = tmp_path / str(number)
        root.mkdir()
        (root / "f").write_text("kept")
        (root / "hard").hardlink_to(root / "f")
        (root / "soft").symlink_to("f")
        (root / "folder").symlink_to(".")
        source, target = ("f", alias) if number < 3 else (alias, "f")
        move(f"{scheme}{root}/{source}", f"{scheme}{root}/{target}", overwrite=True)
        assert (root / target).read_text() == "kept"
        for other in "", "minimal://", "local://":
            gfile.copy(f"{other}{root}/{target}", f"{scheme}{root}/{target}", overwrite=True)
            assert (root / target).read_text() == "kept"


def test_between_filesystems(ours):
    other = f"ram://{uuid.uuid4().hex}"
    gfile.copy(ours / "f", other)
    gfile.copy(other, ours / "back")
    assert ours.read("back") == TEXT
    if ours.kind != "ram":
        with pytest.raises(errors.UnimplementedError, match="different filesystems"):
            gfile.rename(other, ours / "moved")


def test_other_libraries_take_a_gfile(ours):
    array, archive = np.arange(3000, dtype=np.uint8), io.BytesIO()
    with gfile.GFile(ours / "array", "wb") as file:
        np.save(file, array)
        pickle.dump("\r\n", file, protocol=0)
    with gfile.GFile(ours / "array", "rb") as file:
        assert (np.load(file).tolist(), pickle.load(file)) == (array.tolist(), "\r\n")
    np.savez(archive, array=array)
    ours.write("zip", archive.getbuffer())
    assert zipfile.ZipFile(gfile.GFile(ours / "zip", "rb")).namelist() == ["array.npy"]
    assert gfile.GFile(ours / "f").read(1) == "é"


@pytest.mark.parametrize("scheme", ["", "minimal://", "local://"])
def test_rmtree_does_not_follow_links(scheme, tmp_path):
    for name in "tree", "kept":
        (tmp_path / name).mkdir()
    (tmp_path / "kept/f").touch()
    (tmp_path / "tree/link").symlink_to("../kept")
    gfile.rmtree(f"{scheme}{tmp_path}/tree")
    assert os.listdir(tmp_path) == ["kept"]
    assert (tmp_path / "kept/f").exists()


def test_failures_change_neither_side(tmp_path):
    class Failing(Minimal):
        def open(self, path, mode):
            file = super().open(path, mode)
            write = file.write
            file.write = lambda data: write(data[:4])
            return file

        def delete_file(self, path):
            if path.endswith("locked"):
                raise OSError(errno.EACCES, "")
            super().delete_file(path)

    runtime.register_filesystem("failing", Failing())
    contents, root = {"long": "0123456789", "old": "old", "locked": "abc"}, f"failing://{tmp_path}"
    for name, text in contents.items():
        (tmp_path / name).write_text(text)
    for target in "old", "new":
        for move in gfile.copy, gfile.rename:
            with pytest.raises(errors.ResourceExhaustedError, match="only 4 of 10"):
                move(f"{root}/long", f"{root}/{target}", overwrite=True)
        with pytest.raises(errors.PermissionDeniedError):
            gfile.rename(f"{root}/locked", f"{root}/{target}", overwrite=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == contents
    with pytest.raises(errors.PermissionDeniedError) as caught:
        gfile.rmtree(root)
    assert (caught.value.undeleted, os.listdir(tmp_path)) == ((1, 1), ["locked"])


def test_registering(tmp_path):
    from fsspec.implementations.memory import MemoryFileSystem

    runtime.register_filesystem("mine", MemoryFileSystem)
    rillet.io.write_file(f"mine://{tmp_path.name}/f", "a")
    assert MemoryFileSystem().cat_file(f"{tmp_path.name}/f") == b"a"
    assert {"", "file", "ram", "gs", "mine"} <= set(gfile.get_registered_schemes())
    with pytest.raises(errors.AlreadyExistsError):
        runtime.register_filesystem("mine", Minimal)
    runtime.register_filesystem("mine", runtime.Filesystem, replace=True)
    with pytest.raises(errors.UnimplementedError, match="`stat`"):
        gfile.exists("mine://a")
    with pytest.raises(errors.InvalidArgumentError):
        runtime.register_filesystem("a/b", Minimal)
    with pytest.raises(TypeError):
        runtime.register_filesystem("other", dict)
    with pytest.raises(FileNotFoundError):
        rillet.experimental.register_filesystem_plugin(tmp_path / "plugin.so")
    (tmp_path / "plugin.so").touch()
    with pytest.raises(errors.UnimplementedError, match=r"plugin\.so"):
        rillet.experimental.register_filesystem_plugin(tmp_path / "plugin.so")


def test_options():
    class Tuned(runtime.Filesystem):
        options = tuple(runtime.FilesystemOption(*each) for each in [("i", "", [1]), ("r", "", 0.5), ("b", "", "x")])

    tuned, configure = Tuned(), rillet.raw_ops.FileSystemSetConfiguration
    runtime.register_filesystem("tuned", tuned)
    for key in "irb":
        configure(scheme="tuned", key=key, value="7")
    assert [(option.type, option.values) for option in tuned.options] == [(0, (7,)), (1, (7.0,)), (2, (b"7",))]
    tuned.set_option("i", [2, 3])
    assert (tuned.option("i").values, Tuned().option("i").values) == ((2, 3), (1,))
    for name, values in ("i", []), ("i", 0.5), ("i", "a"), ("i", 2**63), ("b", 1), ("r", [1.0, "a"]):
        with pytest.raises(errors.InvalidArgumentError):
            tuned.set_option(name, values)
    for scheme, error in ("tuned", "NotFoundError"), ("file", "UnimplementedError"), ("no", "UnimplementedError"):
        with pytest.raises(getattr(errors, error)):
            configure(scheme=scheme, key="unknown", value="1")


def test_a_loaded_graph_cannot_glob_its_way_out(tmp_path):
    (tmp_path / "assets").mkdir()
    (tmp_path / "secret").touch()
    (tmp_path / "assets/link").symlink_to(tmp_path)
    with access.allow_paths(read=tmp_path / "assets"), access.confined():
        assert gfile.glob(f"{tmp_path}/assets/*") == [f"{tmp_path}/assets/link"]
        assert gfile.glob(rf"{tmp_path}/assets/\.\./*") == []
        for pattern in "*", "assets/../*", "assets/l*/*", "assets/l*/secret":
            with pytest.raises(errors.PermissionDeniedError):
                gfile.glob(f"{tmp_path}/{pattern}")
    with access.allow_paths(read="ram://model/assets"), access.confined():
        for path in "ram://model/assets/../secret", "ram://model/assets2", "gs://bucket/model/assets":
            with pytest.raises(errors.PermissionDeniedError):
                gfile.exists(path)


@given(st.lists(st.sampled_from(["a", "b", ".", "*", "?", "[ab]", "[!a]", "[a-c]", "[]a]"])), st.text("abc.]\n"))
def test_patterns_agree_with_fnmatch(parts, name):
    assert bool(patterns.matcher("".join(parts))(name)) == fnmatch.fnmatchcase(name, "".join(parts))


@given(st.text("[]^!-\\*?az"))
def test_any_pattern_is_valid_and_any_name_can_be_escaped(text):
    patterns.matcher(text)
    assert patterns.matcher("".join(f"\\{each}" for each in text))(text)
