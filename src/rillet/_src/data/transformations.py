"""The older spellings of some methods of `Dataset`, most of them for use with `apply`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from rillet._src.data.dataset import Dataset


def _for_apply(method: Callable[..., Dataset]) -> Callable[..., Callable[[Dataset], Dataset]]:
    def transformation(*args: Any, **kwargs: Any) -> Callable[[Dataset], Dataset]:
        return lambda dataset: method(dataset, *args, **kwargs)

    transformation.__signature__ = inspect.signature(functools.partial(method, None))  # type: ignore[attr-defined]
    return transformation


def _map_and_batch(
    dataset: Dataset,
    map_func: Callable[..., Any],
    batch_size: Any,
    num_parallel_batches: Any = None,
    drop_remainder: Any = False,
    num_parallel_calls: Any = None,
) -> Dataset:
    return dataset.map(map_func, num_parallel_calls).batch(batch_size, drop_remainder)


def _shuffle_and_repeat(dataset: Dataset, buffer_size: Any, count: Any = None, seed: Any = None) -> Dataset:
    return dataset.shuffle(buffer_size, seed).repeat(count)


assert_cardinality = _for_apply(Dataset.assert_cardinality)
bucket_by_sequence_length = _for_apply(Dataset.bucket_by_sequence_length)
dense_to_ragged_batch = _for_apply(Dataset.ragged_batch)
enumerate_dataset = _for_apply(Dataset.enumerate)
group_by_window = _for_apply(Dataset.group_by_window)
ignore_errors = _for_apply(Dataset.ignore_errors)
map_and_batch = _for_apply(_map_and_batch)
rejection_resample = _for_apply(Dataset.rejection_resample)
scan = _for_apply(Dataset.scan)
shuffle_and_repeat = _for_apply(_shuffle_and_repeat)
take_while = _for_apply(Dataset.take_while)
unbatch = _for_apply(Dataset.unbatch)
unique = _for_apply(Dataset.unique)

Counter, RandomDataset, sample_from_datasets = Dataset.counter, Dataset.random, Dataset.sample_from_datasets
load = Dataset.load


def save(
    dataset: Dataset, path: Any, compression: str | None = None, shard_func: Any = None, checkpoint_args: Any = None
) -> None:
    dataset.save(path, compression, shard_func, checkpoint_args)


def cardinality(dataset: Dataset) -> Any:
    return dataset.cardinality()


def get_single_element(dataset: Dataset) -> Any:
    return dataset.get_single_element()


def choose_from_datasets(datasets: Any, choice_dataset: Dataset, stop_on_empty_dataset: bool = False) -> Dataset:
    """Unlike the method, this goes on by default when one dataset ends."""
    return Dataset.choose_from_datasets(datasets, choice_dataset, stop_on_empty_dataset)


def get_next_as_optional(iterator: Any) -> Any:
    return iterator.get_next_as_optional()


def get_structure(dataset_or_iterator: Any) -> Any:
    return dataset_or_iterator.element_spec


def get_output_types(dataset_or_iterator: Any) -> Any:
    return dataset_or_iterator.output_types


def get_output_shapes(dataset_or_iterator: Any) -> Any:
    return dataset_or_iterator.output_shapes


def get_output_classes(dataset_or_iterator: Any) -> Any:
    return dataset_or_iterator.output_classes
