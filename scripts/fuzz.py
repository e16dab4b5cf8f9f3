"""Feeds damaged files to rillet's readers, and reports whatever is neither a result nor a clear refusal.

Run it as `python scripts/fuzz.py [TARGET ...] --count 100000`. It makes its own seed files. With `--atheris`, which
needs that package and one target, coverage guides the mutations.
"""

import argparse
import contextlib
import gzip
import random
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

EDGES = [0, 1, 2, 3, 4, 5, 7, 9, 10, 20, 21, 65, 255, -1, -2, -3, 2**31 - 1, -(2**31), 2**32, 2**62, -(2**63)]
SECONDS = 20
MEMORY = 4 << 30


class Target(NamedTuple):
    seeds: list[bytes]
    read: Callable[[bytes], object]
    refusals: tuple[type, ...]
    named: str = ""  # What a refusal must mention.
    message: type | None = None  # The seeds' message class, whose fields are then changed too.


def change_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 1, 2, 5])):
        at, length = chance.randrange(len(data) + 1), chance.choice([1, 1, 2, 4, 8])
        match chance.randrange(6):
            case 0:
                del data[at : chance.choice([at + length, None])]
            case 1:
                data[at:at] = chance.randbytes(length)
            case 2:
                data[at : at + length] = chance.choice(EDGES).to_bytes(9, "little", signed=True)[:length]
            case _:
                data[at : at + 1] = bytes([byte ^ 1 << chance.randrange(8) for byte in data[at : at + 1]])
    return bytes(data)


def fields_of(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type is None:
            continue
        if not field.message_type.GetOptions().map_entry:
            items = [value] if hasattr(value, "ListFields") else value
        else:
            items = [value[key] for key in sorted(value) if hasattr(value[key], "ListFields")]
        for item in items:
            yield from fields_of(item)


def change_field(kind, data, chance):
    """A message that still parses, but holds an odd number, another node's name, or an item too many or too few."""
    root = kind.FromString(data)
    fields = list(fields_of(root))
    message, field = chance.choice(fields)
    value = getattr(message, field.name)
    other = getattr(chance.choice([each for each, like in fields if like is field]), field.name)

    def changed(old, peers):
        if isinstance(old, bytes) and field.name == "tensor_content":
            at = chance.randrange(len(old)) // 4 * 4
            return old[:at] + chance.choice(EDGES).to_bytes(9, "little", signed=True)[:4] + old[at + 4 :]
        return chance.choice(peers if isinstance(old, str | bytes) else EDGES)

    with contextlib.suppress(ValueError, TypeError):  # The number does not fit the field.
        if hasattr(value, "keys"):
            del value[chance.choice(sorted(value))]
        elif hasattr(value, "ListFields"):
            value.CopyFrom(other if other is not value else type(value)())
        elif not hasattr(value, "append"):
            setattr(message, field.name, changed(value, [other]))
        elif not field.message_type and chance.random() < 0.7:
            value[chance.randrange(len(value))] = changed(value[0], other)
        elif chance.random() < 0.5:
            del value[chance.randrange(len(value))]
        else:
            value.append(chance.choice(other))
    return root.SerializeToString(deterministic=True)


def network(tf, x, ids, weights):
    """Some of each kind of kernel, a branch and a loop."""
    kernel, table = weights
    y = tf.nn.relu(tf.nn.conv2d(tf.pad(x, [[0, 0], [1, 1], [1, 0], [0, 0]]), kernel, 1, "SAME"))
    y = tf.nn.max_pool2d(y, 2, 2, "VALID")[:, ::-1, 1:]
    y = tf.reshape(tf.transpose(tf.tile(y, [1, 1, 2, 1]), [0, 2, 1, 3]), [-1, 4])
    y = tf.concat(
        [tf.matmul(y, table, transpose_b=True), tf.one_hot(ids, 6), tf.gather(table, ids) @ tf.ones([4, 6])], 0
    )
    y = tf.cond(tf.reduce_sum(x) > 0, lambda: tf.nn.softmax(y), lambda: tf.cumsum(y, 1))
    return tf.while_loop(lambda i, _: i < 2, lambda i, z: (i + 1, tf.tanh(z) + y[i]), [0, y])[1]


def targets(folder):
    import rillet as tf
    from rillet._src.codecs import protos, sorted_table
    from rillet._src.core import cancellation

    errors = tf.errors
    damage = errors.DataLossError, errors.InvalidArgumentError
    # A changed name or number can also ask for what does not exist, or is not allowed, or takes too much.
    unusable = (
        *damage, errors.NotFoundError, errors.UnimplementedError, errors.ResourceExhaustedError,
        errors.FailedPreconditionError, errors.PermissionDeniedError, errors.DeadlineExceededError,
    )  # fmt: skip
    numbers = np.random.default_rng(0)
    x, kernel, table = (numbers.normal(size=shape).astype("f") for shape in [(2, 5, 5, 3), (3, 3, 3, 4), (6, 4)])
    ids = np.array([1, 5, 0], np.int32)

    def on_file(path, read):
        seed = path.read_bytes()

        def run(data):
            try:
                path.write_bytes(data)
                read()
            finally:
                path.write_bytes(seed)

        return [seed], run

    def checkpoint(name, checked=True):
        prefix = str(folder / "weights")
        values = [kernel, np.array([b"ab", b"", b"cde"], object), x > 0, table[:2], table[2:]]
        names, parts = ["kernel", "text", "mask", "table", "table"], ["", "", "", "6 4 0,2:-", "6 4 2,4:-"]
        tf.raw_ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=parts, tensors=values)
        wanted = {**dict(zip(names, values)), "table": table}

        def read():
            with mock.patch.object(sorted_table, "masked_crc", lambda *chunks: mock.ANY) if not checked else QUIET:
                reader = tf.train.load_checkpoint(prefix)
            found = {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map()}
            assert reader.debug_string() is not None
            assert not checked or found.keys() == wanted.keys(), "a tensor went missing"
            assert not checked or all(np.array_equal(found[key], wanted[key]) for key in wanted), "a weight changed"

        return Target(*on_file(folder / name, read), damage if checked else unusable, prefix)

    def records():
        path = folder / "records"
        wanted = [b"", b"one", bytes(range(40))]
        with tf.io.TFRecordWriter(str(path)) as writer:
            for record in wanted:
                writer.write(record)

        def read(data):
            path.write_bytes(data)
            found = list(tf.compat.v1.python_io.tf_record_iterator(path, "GZIP" * data.startswith(b"\x1f\x8b")))
            assert set(found) <= set(wanted), "a record changed"

        return Target([path.read_bytes(), gzip.compress(path.read_bytes(), mtime=0)], read, damage, str(path))

    def wav():
        return Target([tf.audio.encode_wav(table[:, :2] / 9, 8000).numpy()], tf.audio.decode_wav, damage)

    def example():
        io = tf.io
        features = {
            "a": {"float_list": {"value": [1.5, 2]}},
            "b": {"int64_list": {"value": [-1, 300, 2]}},
            "c": {"bytes_list": {"value": [b"xy", b""]}},
        }
        lists = {"d": {"feature": [features["a"]] * 2}, "e": {"feature": [features["b"]]}}
        seed = protos.SequenceExample(context={"feature": features}, feature_lists={"feature_list": lists})
        plain = protos.Example(features={"feature": features}).SerializeToString(deterministic=True)
        wanted = {"a": io.FixedLenFeature([2], tf.float32, [0, 0]), "b": io.VarLenFeature(tf.int64)}
        wanted["c"] = io.RaggedFeature(tf.string)
        steps = {"d": io.FixedLenSequenceFeature([2], tf.float32, True), "e": io.VarLenFeature(tf.int64)}

        def read(data):
            with contextlib.suppress(*damage):
                io.parse_example([plain, data] * 20, wanted)
            io.parse_single_sequence_example(data, wanted, steps)

        return Target([plain, seed.SerializeToString(deterministic=True)], read, damage)

    def graph():
        v1 = tf.compat.v1
        with tf.Graph().as_default() as built:
            inputs = v1.placeholder(tf.float32, [None, 5, 5, 3], "x"), v1.placeholder(tf.int32, [None], "ids")
            tf.identity(network(tf, *inputs, [tf.constant(kernel), tf.constant(table)]), "y")

        def read(data):
            message = protos.parse(protos.GraphDef, data, "graph.pb")
            with tf.Graph().as_default(), v1.Session() as session:
                try:
                    tf.import_graph_def(message, name="")
                    feeds = {
                        session.graph.get_tensor_by_name(name): value for name, value in [("x:0", x), ("ids:0", ids)]
                    }
                    fetch = session.graph.get_tensor_by_name("y:0")
                except (ValueError, KeyError):  # These are TensorFlow's classes here.
                    return
                if all(t.dtype == v.dtype and t.shape.is_compatible_with(v.shape) for t, v in feeds.items()):
                    session.run(fetch, feeds, v1.RunOptions(timeout_in_ms=SECONDS * 250))

        return Target([built.as_graph_def().SerializeToString(deterministic=True)], read, unusable, "", protos.GraphDef)

    def saved_model(runs):
        model, path = tf.Module(), folder / "model"
        model.weights = [tf.Variable(kernel), tf.Variable(table)]
        model.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(ids, ids[::-1]), 0)
        specs = [tf.TensorSpec([None, 5, 5, 3]), tf.TensorSpec([None], tf.int32)]
        model.call = tf.function(lambda x, ids: network(tf, x, model.table.lookup(ids), model.weights), specs)
        tf.saved_model.save(model, path, model.call)

        def read():
            signatures = getattr(tf.saved_model.load(path), "signatures", None)
            signature = signatures.get("serving_default") if isinstance(signatures, Mapping) else None
            if getattr(signature, "structured_input_signature", None) == expected and runs:
                with cancellation.time_limit(SECONDS / 4):
                    signature(x=x, ids=ids)

        expected = tf.saved_model.load(path).signatures["serving_default"].structured_input_signature
        return Target(*on_file(path / "saved_model.pb", read), unusable, "" if runs else str(path), protos.SavedModel)

    return {
        "table": lambda: checkpoint("weights.index"),
        "table-past-checksums": lambda: checkpoint("weights.index", checked=False),
        "bundle": lambda: checkpoint("weights.data-00000-of-00001"),
        "records": records,
        "wav": wav,
        "example": example,
        "graph": graph,
        "saved-model": lambda: saved_model(runs=False),
        "saved-model-call": lambda: saved_model(runs=True),
    }


QUIET = contextlib.nullcontext()


def fault(target, data):
    """What went wrong in reading this, if anything."""
    try:
        target.read(data)
    except target.refusals as error:
        return None if target.named in str(error) else f"The file is not named: {traceback.format_exc(-3)}"
    except Exception:
        return traceback.format_exc(-5)
    return None


def mutations(target, count, seed):
    chance = random.Random(seed)
    for _ in range(count):
        data = chance.choice(target.seeds)
        by_field = target.message and chance.random() < 0.7
        yield change_field(target.message, data, chance) if by_field else change_bytes(data, chance)


def guided(target, count, seed, folder, check):
    import atheris

    (corpus := folder / "corpus").mkdir()
    for number, data in enumerate(target.seeds):
        (corpus / str(number)).write_bytes(data)
    atheris.Setup([sys.argv[0], str(corpus), f"-runs={count}", f"-seed={seed + 1}", f"-timeout={SECONDS}"], check)
    atheris.Fuzz()


def main():
    import resource

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the targets; by default, all")
    parser.add_argument("--count", type=int, default=1000, help="mutations for each target")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--atheris", action="store_true")
    arguments, seen = parser.parse_args(), set()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))

    def hang(*_):
        raise TimeoutError(f"No answer in {SECONDS} seconds of processor time.")

    def check(data):
        signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
        report = fault(target, data)
        if report and (place := report.rpartition('File "')[2].partition("\n")[0]) not in seen:
            seen.add(place)
            print(report, flush=True)

    signal.signal(signal.SIGVTALRM, hang)
    with tempfile.TemporaryDirectory() as folder:
        if arguments.atheris:
            import atheris

            with atheris.instrument_imports(include=["rillet._src.codecs", "rillet._src.saving", *WATCHED]):
                target = targets(Path(folder))[arguments.names[0]]()
                target.read(target.seeds[0])
            guided(target, arguments.count, arguments.seed, Path(folder), check)
        for name, make in targets(Path(folder)).items():
            if name in (arguments.names or [name]):
                target = make()
                target.read(target.seeds[0])
                for data in mutations(target, arguments.count, arguments.seed):
                    check(data)
                print(f"{name}: {arguments.count} mutations, {len(seen)} faults so far", flush=True)
    return bool(seen)


WATCHED = ["rillet._src.graph", "rillet._src.ops.parsing", "rillet._src.ops.example_columns"]

if __name__ == "__main__":
    sys.exit(main())
