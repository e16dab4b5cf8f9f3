"""A dataset's elements in a folder, in TensorFlow's layout: a record for each tensor, and a folder for each shard."""

from __future__ import annotations

import contextlib
import secrets
import time
from collections.abc import Callable
from typing import Any

from rillet._src import files
from rillet._src.codecs import protos
from rillet._src.codecs.records import TFRecordWriter
from rillet._src.core.context import executing_eagerly
from rillet._src.core.errors import DataLossError, UnimplementedError
from rillet._src.data import structure
from rillet._src.data.dataset import Dataset
from rillet._src.data.readers import TFRecordDataset
from rillet._src.data.stream import AUTOTUNE
from rillet._src.ops import decoding, shaping
from rillet._src.saving import structures

_SPEC, _METADATA, _VERSION = "dataset_spec.pb", "snapshot.metadata", 2


def _compression(name: str | None) -> str:
    if name not in (None, "", "NONE", "GZIP"):
        raise UnimplementedError.of(f"`compression` must be None or 'GZIP', but is {name!r}.")
    return "GZIP" if name == "GZIP" else ""


def save(dataset: Dataset, path: str, compression: str | None, shard_func: Callable[..., Any] | None) -> None:
    """The metadata comes last and names this run's folder, so an interrupted save leaves an earlier one readable."""
    if not executing_eagerly():
        raise NotImplementedError("A dataset can be saved only outside of graphs and traced functions.")
    compression, spec = _compression(compression), structures.encode(dataset.element_spec)
    kinds = [each.dtype.as_datatype_enum for each in structure.tensor_specs(dataset.element_spec)]
    record = protos.SnapshotMetadataRecord(run_id=str(secrets.randbits(63)), version=_VERSION, dtype=kinds)
    files.makedirs(files.join(path, record.run_id))
    with contextlib.ExitStack() as stack:
        writers: dict[int, TFRecordWriter] = {}
        for shard, element in dataset._keyed(shard_func or (lambda *_: 0)):
            if (number := int(shard)) not in writers:
                files.makedirs(folder := files.join(path, record.run_id, f"{number:08}.shard"))
                writers[number] = stack.enter_context(TFRecordWriter(f"{folder}/00000000.snapshot", compression))
            for tensor in structure.tensors_of(element):
                writers[number].write(decoding.serialized(tensor.array))  # type: ignore[attr-defined]
            record.num_elements += 1
    record.creation_timestamp, record.finalized = time.time_ns() // 1000, True
    files.write_bytes(files.join(path, _SPEC), spec.SerializeToString())
    files.write_bytes(files.join(path, _METADATA), record.SerializeToString())


def load(path: str, spec: Any, compression: str | None, reader_func: Callable[[Dataset], Dataset] | None) -> Dataset:
    record = protos.parse(protos.SnapshotMetadataRecord, files.read_bytes(files.join(path, _METADATA)), path)
    if record.version != _VERSION or not record.finalized:
        raise DataLossError.of(f"{path} holds an unfinished dataset, or one whose version is not {_VERSION}.")
    if not record.run_id.isdigit():
        raise DataLossError.of(f"{path} is damaged: its run must be a number, but is {record.run_id!r}.")
    if spec is None:
        spec = structures.decode(protos.parse(protos.StructuredValue, files.read_bytes(files.join(path, _SPEC)), path))
    specs, compression = structure.tensor_specs(spec), _compression(compression)
    if [each.dtype.as_datatype_enum for each in specs] != list(record.dtype):
        raise ValueError(f"The tensors in {path} do not fit {spec}. TensorFlow's sparse and ragged ones never do.")

    def element(records: Any) -> Any:
        tensors = [decoding.parse_tensor(records[i], out_type=each.dtype) for i, each in enumerate(specs)]
        return structure.packed(spec, [shaping.ensure_shape(x, each.shape) for x, each in zip(tensors, specs)])

    def shard(folder: str) -> Dataset:
        names = [files.join(folder, name) for name in sorted(files.listdir(folder))]
        return TFRecordDataset(names, compression).batch(len(specs), drop_remainder=True).map(element)

    run = files.join(path, record.run_id)
    shards = [shard(files.join(run, name)) for name in sorted(files.listdir(run))] if record.num_elements else []
    if not shards:
        return TFRecordDataset([]).batch(len(specs)).map(element).assert_cardinality(0)
    if reader_func is not None:
        return reader_func(Dataset.from_tensor_slices(shards))
    whole = Dataset.from_tensor_slices(shards).interleave(lambda each: each, num_parallel_calls=AUTOTUNE)
    return whole.assert_cardinality(record.num_elements)
