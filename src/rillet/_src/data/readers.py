"""Datasets of what files hold."""

from __future__ import annotations

import csv
import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rillet._src.codecs import records
from rillet._src.core import dtypes, nest
from rillet._src.core.context import runtime, using
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.errors import invalid
from rillet._src.core.type_specs import TensorSpec
from rillet._src.data import sources
from rillet._src.data.dataset import Dataset, build
from rillet._src.data.handles import scalar
from rillet._src.data.stream import AUTOTUNE
from rillet._src.files import as_path
from rillet._src.ops import basic, decoding, file_io, shaping

_STRING = TensorSpec((), dtypes.string)


def _paths(filenames: Any) -> Dataset:
    if not isinstance(filenames, Dataset):
        names = nest.map_structure(lambda x: as_path(x) if hasattr(x, "__fspath__") else x, filenames)
        filenames = Dataset.from_tensor_slices(
            shaping.reshape(convert_to_tensor(names, dtype_hint=dtypes.string), [-1])
        )
    if not isinstance(filenames.element_spec, TensorSpec) or not _STRING.is_compatible_with(filenames.element_spec):
        raise TypeError(f"`filenames` must be strings, but they are {filenames.element_spec}.")
    return filenames


def _records(chunks: Callable[..., Any], filenames: Any, parallel: Any, compression: Any, *options: Any) -> Dataset:
    compression = scalar("" if compression is None else compression, "compression_type", dtypes.string)

    def read(paths: Any) -> Dataset:
        return build(sources.Records, _STRING, [_paths(paths)], chunks, compression, *options)

    return read(filenames) if parallel is None else _paths(filenames).interleave(read, parallel)


class _Reader(Dataset):
    def _become(self, dataset: Dataset) -> None:
        vars(self).update(vars(dataset))


class TextLineDataset(_Reader):
    """The lines of files. With `num_parallel_reads`, that many files take turns."""

    _chunks = staticmethod(records.read_lines)

    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        self._become(_records(self._chunks, filenames, num_parallel_reads, compression_type))


class TFRecordDataset(_Reader):
    """The records of TFRecord files. With `num_parallel_reads`, that many files take turns."""

    _chunks = staticmethod(records.read_records)
    __init__ = TextLineDataset.__init__


class FixedLengthRecordDataset(_Reader):
    """The records of `record_bytes` bytes in files."""

    def __init__(
        self,
        filenames: Any,
        record_bytes: Any,
        header_bytes: Any = None,
        footer_bytes: Any = None,
        buffer_size: Any = None,
        compression_type: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        sizes = [scalar(0 if x is None else x, "bytes") for x in (record_bytes, header_bytes, footer_bytes)]
        self._become(_records(records.read_fixed, filenames, num_parallel_reads, compression_type, *sizes))


def _csv_rows(path: Any, compression: Any, header: bool, quoting: bool) -> Iterator[list[bytes]]:
    """The lines of a file, with those joined that a quoted field spans."""
    unfinished = b""
    for lines in records.read_lines(path, compression):
        rows: list[bytes] = []
        for line in lines:
            row = unfinished + line
            unfinished = row + b"\n" if quoting and row.count(b'"') % 2 else b""
            rows += () if unfinished else [row]
        yield rows[header:]
        header = header and not rows
    if unfinished:
        raise invalid(f"{as_path(path)}: the file ends inside a quoted field.")


class CsvDataset(_Reader):
    """A tuple of fields for each row. Each default is a value, or the dtype of a field that is required."""

    def __init__(
        self,
        filenames: Any,
        record_defaults: Sequence[Any],
        compression_type: Any = None,
        buffer_size: Any = None,
        header: bool = False,
        field_delim: str = ",",
        use_quote_delim: bool = True,
        na_value: str = "",
        select_cols: Sequence[int] | None = None,
        exclude_cols: Sequence[int] | None = None,
    ) -> None:
        if exclude_cols:
            if select_cols:
                raise invalid("Give either `select_cols` or `exclude_cols`.")
            select_cols = [x for x in range(len(record_defaults) + len(exclude_cols)) if x not in exclude_cols]
        defaults = [basic.constant([], x) if isinstance(x, dtypes.DType) else x for x in record_defaults]
        rows = _records(_csv_rows, filenames, None, compression_type, bool(header), use_quote_delim)
        how = field_delim, use_quote_delim, na_value, select_cols
        self._become(rows._map(lambda row: decoding.decode_csv(row, defaults, *how)))


def _inferred_default(texts: Sequence[str], na_value: str) -> Any:
    """Zero, in the narrowest dtype that holds every value."""
    texts = [text for text in texts if text not in ("", na_value)]
    for parse, *choices in (int, (2**31, dtypes.int32), (2**63, dtypes.int64)), (float, (3.4e38, dtypes.float32)):
        try:
            largest = max([abs(parse(text)) for text in texts])
        except ValueError:
            continue
        return basic.constant([0], next((dtype for limit, dtype in choices if largest < limit), dtypes.float64))
    return basic.constant([""])


def make_csv_dataset(
    file_pattern: Any,
    batch_size: int,
    column_names: Sequence[str] | None = None,
    column_defaults: Sequence[Any] | None = None,
    label_name: str | None = None,
    select_columns: Sequence[Any] | None = None,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    header: bool = True,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10000,
    shuffle_seed: int | None = None,
    prefetch_buffer_size: int | None = None,
    num_parallel_reads: int | None = None,
    sloppy: bool = False,
    num_rows_for_inference: int | None = 100,
    compression_type: str | None = None,
    ignore_errors: bool = False,
    encoding: str = "utf-8",
) -> Dataset:
    """Batches of columns by name, paired with labels if `label_name` is given."""
    with using(runtime()):
        paths = [path for x in _paths(file_pattern) for path in file_io.matching_files(x).numpy()]
    if not paths:
        raise ValueError(f"No files match {file_pattern!r}.")

    def table(path: bytes) -> Iterator[list[str]]:
        lines = itertools.chain.from_iterable(_csv_rows(path, compression_type or "", False, use_quote_delim))
        quoting: Any = csv.QUOTE_MINIMAL if use_quote_delim else csv.QUOTE_NONE
        return csv.reader((line.decode(encoding) for line in lines), delimiter=field_delim, quoting=quoting)

    if column_names is None:
        heads = {tuple(next(table(path), ())) for path in paths} if header else set()
        if len(heads) != 1:
            raise ValueError(f"Without `column_names`, all files need the same header, but they have {heads}.")
        (column_names,) = heads
    names = list(column_names)
    wanted = names if select_columns is None else [*select_columns]
    if len(set(names)) < len(names) or not {*wanted} <= {*names, *range(len(names))}:
        raise ValueError(f"The columns must have distinct names that include {wanted}, but are {names}.")
    chosen = sorted(x if isinstance(x, int) else names.index(x) for x in wanted)
    if label_name not in (None, *[names[x] for x in chosen]):
        raise ValueError(f"`label_name` is {label_name!r}, which is not among the columns {wanted}.")
    if column_defaults is None:
        every = (row for path in paths for row in itertools.islice(table(path), header, None))
        sample = list(itertools.islice(every, num_rows_for_inference))
        if any(len(row) != len(names) for row in sample):
            raise ValueError(f"Every row must have {len(names)} fields, as there are that many columns.")
        column_defaults = [_inferred_default([row[x] for row in sample], na_value) for x in chosen]

    def read(path: Any) -> Dataset:
        how = header, field_delim, use_quote_delim, na_value, None if select_columns is None else chosen
        rows = CsvDataset(path, column_defaults, compression_type, None, *how)
        return rows.ignore_errors() if ignore_errors else rows

    def named(columns: Any) -> Any:
        features = OrderedDict(zip([names[x] for x in chosen], columns))
        return features if label_name is None else (features, features.pop(label_name))

    dataset = Dataset.from_tensor_slices(paths)
    dataset = (dataset.shuffle(len(paths), shuffle_seed) if shuffle else dataset).interleave(
        read, num_parallel_reads or 1
    )
    dataset = (dataset.shuffle(shuffle_buffer_size, shuffle_seed) if shuffle else dataset).repeat(num_epochs)
    return dataset.batch(batch_size, num_epochs is None)._map(named).prefetch(prefetch_buffer_size or AUTOTUNE)
