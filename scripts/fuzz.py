"""Feeds damaged files to rillet's readers, and reports whatever is neither a result nor a clear refusal.

Run it as `python scripts/fuzz.py [TARGET ...] --count 100000`. It makes its own seed files. With `--atheris`, which
needs that package and one target, coverage guides the mutations. A graph that is accepted is compiled and run.
"""

import argparse
import contextlib
import gc
import gzip
import inspect
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from google.protobuf.message import DecodeError

EDGES = [0, 1, 2, 3, 4, 5, 7, 9, 10, 20, 21, 65, 255, -1, -2, -3, 2**31 - 1, -(2**31), 2**32, 2**62, -(2**63)]
SECONDS = 20
LOOP_SECONDS = 0.5  # A changed loop may be endless, which is allowed.
MEMORY = 1 << 30
QUIET = contextlib.nullcontext()
# The readers. Watching more would slow each step, and reward mutations for what they do to the rest.
WATCHED = [
    *(f"rillet._src.codecs.{name}" for name in ("checkpoints", "records", "sorted_table", "tensors", "wav")),
    *(f"rillet._src.graph.{name}" for name in ("attribute_protos", "imported", "importer", "steps")),
    *(
        f"rillet._src.saving.{name}"
        for name in ("meta_graphs", "model_files", "object_graph", "pruned_model", "structures")
    ),
    *(f"rillet._src.ops.{name}" for name in ("example_columns", "parsing")),
]


class Target(NamedTuple):
    seeds: list[bytes]
    read: Callable[[bytes], str | None]  # It may name the outcome.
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
    if not fields:
        return data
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
            value.ParseFromString(other.SerializeToString() if other is not value else b"")  # One may hold the other.
        elif not hasattr(value, "append"):
            setattr(message, field.name, changed(value, [other]))
        elif not field.message_type and chance.random() < 0.7:
            value[chance.randrange(len(value))] = changed(value[0], other)
        elif chance.random() < 0.5:
            del value[chance.randrange(len(value))]
        else:
            value.append(chance.choice(other))
    return root.SerializeToString(deterministic=True)


def programs(tf, x, ids, kernel, table):
    """Small ones, which between them have each kind of kernel, a branch, a loop and a dataset."""

    def pipeline(ops=tf.raw_ops):
        negated = tf.function(lambda x: -x).get_concrete_function(tf.TensorSpec([], tf.int32))
        batches = ops.BatchDatasetV2(ops.MapDataset(ops.TensorSliceDataset([ids]), [], f=negated), 3, True)
        return ops.DatasetToSingleElement(batches, output_types=[tf.int32], output_shapes=[[3]])[0]

    return [
        lambda: tf.nn.relu(tf.nn.conv2d(x, kernel(), 1, "SAME")),
        lambda: tf.nn.max_pool2d(tf.pad(x, [[0, 0], [1, 1], [1, 0], [0, 0]]), 2, 2, "VALID"),
        lambda: tf.transpose(tf.tile(x, [1, 1, 2, 1]), [0, 2, 1, 3]),
        lambda: x[:, ::-1, 1:],
        lambda: tf.nn.softmax(tf.matmul(tf.reshape(x[:1, :4], [-1, 4]), table(), transpose_b=True)),
        lambda: tf.concat([tf.one_hot(ids, 4), tf.gather(table(), ids)], 0),
        lambda: tf.cond(tf.reduce_sum(x) > 0, lambda: -x, lambda: tf.cumsum(x, 1)),
        lambda: tf.while_loop(lambda i, _: i < 2, lambda i, z: (i + 1, tf.tanh(z)), [0, x])[1],
        pipeline,
    ]


def targets(folder):
    import rillet as tf
    from rillet._src.codecs import protos, sorted_table
    from rillet._src.core import cancellation

    v1, errors = tf.compat.v1, tf.errors
    damage = errors.DataLossError, errors.InvalidArgumentError
    # A changed name or number can also ask for what does not exist, or is not allowed, or takes too much.
    unusable = (
        *damage, errors.NotFoundError, errors.UnimplementedError, errors.ResourceExhaustedError,
        errors.FailedPreconditionError, errors.PermissionDeniedError, errors.DeadlineExceededError,
    )  # fmt: skip
    numbers = np.random.default_rng(0)
    x, kernel, table = (numbers.normal(size=shape).astype("f") for shape in [(2, 5, 5, 3), (3, 3, 3, 4), (6, 4)])
    ids = np.array([1, 5, 0], np.int32)

    def checkpoint(save, suffix, checked=True):
        prefix = tempfile.mkdtemp(dir=folder) + "/weights"
        path = Path(prefix + suffix)
        values = [kernel, np.array([b"ab", b"", b"cde"], object), x > 0, table[:2], table[2:]]
        names, parts = ["kernel", "text", "mask", "table", "table"], ["", "", "", "6 4 0,2:-", "6 4 2,4:-"]
        save(prefix, names, parts, values)
        wanted = {**dict(zip(names, values)), "table": table}

        def read(data):
            path.write_bytes(data)
            with mock.patch.object(sorted_table, "masked_crc", lambda *chunks: mock.ANY) if not checked else QUIET:
                reader = tf.train.load_checkpoint(prefix)
            found = {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map()}
            assert reader.debug_string() is not None
            assert not checked or found.keys() == wanted.keys(), "a tensor went missing"
            assert not checked or all(np.array_equal(found[key], wanted[key]) for key in wanted), "a weight changed"

        return Target([path.read_bytes()], read, damage if checked else unusable, prefix)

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
        def read(data):
            tf.audio.decode_wav(data)

        return Target([tf.audio.encode_wav(table[:, :2] / 9, 8000).numpy()], read, damage)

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

    def placeholders():
        return v1.placeholder(tf.float32, [None, 5, 5, 3], "x"), v1.placeholder(tf.int32, [None], "ids")

    def graph():
        seeds = []
        for number in range(len(programs(tf, *[None] * 4))):
            with tf.Graph().as_default() as built:
                weights = (lambda: tf.constant(kernel)), (lambda: tf.constant(table))
                tf.identity(programs(tf, *placeholders(), *weights)[number](), "y")
            seeds.append(built.as_graph_def().SerializeToString(deterministic=True))

        def read(data):
            message = protos.parse(protos.GraphDef, data, "graph.pb")
            with tf.Graph().as_default(), v1.Session() as session:
                try:
                    *fed, fetch = tf.import_graph_def(message, return_elements=["x:0", "ids:0", "y:0"], name="")
                except ValueError:  # This is TensorFlow's class here.
                    return "refused"
                feeds = dict(zip(fed, [x, ids]))
                assert fetch.shape is not None
                if all(t.dtype == v.dtype and t.shape.is_compatible_with(v.shape) for t, v in feeds.items()):
                    session.run(fetch, feeds, v1.RunOptions(timeout_in_ms=int(LOOP_SECONDS * 1000)))
                    return "ran"

        return Target(seeds, read, unusable, "", protos.GraphDef)

    def of_objects(path):
        model = tf.Module()
        model.weights = [tf.Variable(table)]
        model.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(ids, ids[::-1]), 0)
        specs = [tf.TensorSpec([None], tf.int32)]
        model.call = tf.function(lambda ids: tf.gather(model.weights[0], model.table.lookup(ids)), specs)
        tf.saved_model.save(model, path, model.call)

    def of_a_session(path):
        with tf.Graph().as_default(), v1.Session() as session:
            given, weights = v1.placeholder(tf.int32, [None], "ids"), v1.Variable(table, use_resource=False)
            session.run(weights.initializer)
            v1.saved_model.simple_save(session, str(path), {"ids": given}, {"y": tf.gather(weights, given)})

    def saved_model(save):
        path = folder / save.__name__
        save(path)
        main = path / "saved_model.pb"

        def read(data):
            main.write_bytes(data)
            try:
                signatures = getattr(tf.saved_model.load(path), "signatures", None)
                signature = signatures.get("serving_default") if isinstance(signatures, Mapping) else None
                arguments = getattr(signature, "structured_input_signature", None)
            except unusable as error:
                assert str(path) in error.message, "the file is not named"
                raise
            except ValueError as error:
                assert "several MetaGraphs" in str(error)
                return "refused"
            if arguments == expected:
                with cancellation.time_limit(LOOP_SECONDS):
                    signature(ids=ids)
                return "ran"

        expected = tf.saved_model.load(path).signatures["serving_default"].structured_input_signature
        return Target([main.read_bytes()], read, unusable, "", protos.SavedModel)

    return {
        "table": lambda: checkpoint(tf.raw_ops.SaveV2, ".index"),
        "table-past-checksums": lambda: checkpoint(tf.raw_ops.SaveV2, ".index", checked=False),
        "table-v1-past-checksums": lambda: checkpoint(tf.raw_ops.SaveSlices, "", checked=False),
        "bundle": lambda: checkpoint(tf.raw_ops.SaveV2, ".data-00000-of-00001"),
        "records": records,
        "wav": wav,
        "example": example,
        "graph": graph,
        "saved-model": lambda: saved_model(of_objects),
        "saved-model-v1": lambda: saved_model(of_a_session),
    }


def attempt(target, data):
    """The outcome of reading this, and a report if that is a fault."""
    try:
        return target.read(data) or "read", None
    except target.refusals as error:
        if target.named in str(error):
            return "refused", None
        return "fault", f"The file is not named: {traceback.format_exc(-3)}"
    except Exception:
        return "fault", traceback.format_exc(-5)


def mutate(target, data, chance, otherwise):
    if target.message and chance.random() < 0.8:
        with contextlib.suppress(DecodeError):
            return change_field(target.message, data, chance)
    return otherwise(data)


def at_random(target, count, seed, folder, check):
    chance = random.Random(seed)
    for _ in range(count):
        check(mutate(target, chance.choice(target.seeds), chance, lambda data: change_bytes(data, chance)))


def guided(target, count, seed, folder, check):
    import atheris

    for function in [each for each in gc.get_objects() if inspect.isfunction(each)]:
        if function.__globals__.get("__name__") in WATCHED:  # `instrument_imports` takes only whole packages.
            atheris.instrument_func(function)

    def mutator(data, longest, number):
        chance = random.Random(number)
        if chance.random() < 0.4:  # The corpus fills with files that are refused at once, each in its own way.
            data = chance.choice(target.seeds)
        return mutate(target, data, chance, lambda data: atheris.Mutate(data, longest))[:longest]

    (corpus := folder / "corpus").mkdir()
    for number, data in enumerate(target.seeds):
        (corpus / str(number)).write_bytes(data)
    longest = 2 * max(map(len, target.seeds))
    flags = f"-atheris_runs={count + len(target.seeds) + 1} -seed={seed + 1} -max_len={longest} -verbosity=0"
    flags += " -timeout=600 -report_slow_units=600 -rss_limit_mb=0"  # `main` sets the caps.
    atheris.Setup([sys.argv[0], str(corpus), *flags.split()], check, custom_mutator=mutator)
    with contextlib.suppress(SystemExit):
        atheris.Fuzz()


def main():
    import resource

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the targets; by default, all")
    parser.add_argument("--count", type=int, default=1000, help="mutations for each target")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--atheris", action="store_true")
    arguments, seen, outcomes = parser.parse_args(), set(), Counter()
    if arguments.atheris and len(arguments.names) != 1:
        parser.error("atheris runs once in a process, so name one target")
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))

    def hang(*_):
        raise TimeoutError(f"No answer in {SECONDS} seconds of processor time.")

    def check(data):
        signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
        outcome, report = attempt(target, data)
        outcomes[outcome] += 1
        if report and (place := report.rpartition('File "')[2].partition("\n")[0]) not in seen:
            seen.add(place)
            with tempfile.NamedTemporaryFile(prefix=f"{name}-", delete=False) as kept:
                kept.write(data)
            print(f"With {kept.name}: {report}", flush=True)

    signal.signal(signal.SIGVTALRM, hang)
    with tempfile.TemporaryDirectory() as folder:
        for name, make in targets(Path(folder)).items():
            if name in (arguments.names or [name]):
                target = make()
                for data in target.seeds:
                    target.read(data)
                outcomes.clear()
                (guided if arguments.atheris else at_random)(
                    target, arguments.count, arguments.seed, Path(folder), check
                )
                print(f"{name}: {arguments.count} mutations, {dict(outcomes)}, {time.process_time():.0f} s", flush=True)
    return bool(seen)


if __name__ == "__main__":
    sys.exit(main())
