"""`Dataset`: the tensor that holds a plan, with the spec of its elements."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import Any

from rillet._src.core import dtypes, nest
from rillet._src.core.context import executing_eagerly, one_call
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.lifting import inside_function
from rillet._src.core.shapes import TensorShape
from rillet._src.core.tensor import Tensor
from rillet._src.core.trackable import Trackable
from rillet._src.core.type_specs import CompositeTensor, TensorSpec, TypeSpec
from rillet._src.data import (
    batching,
    buffering,
    handles,
    iterators,
    mapping,
    ordering,
    padding,
    shuffling,
    sources,
    stacking,
    structure,
    tracing,
)
from rillet._src.data.handles import Tensors, scalar
from rillet._src.data.options import Options
from rillet._src.data.stream import AUTOTUNE, INFINITE, UNKNOWN, Stream
from rillet._src.files import as_path
from rillet._src.ops import basic, casting, debugging, file_io, random_seeds, shaping
from rillet._src.ops.ragged_tensor import RaggedTensorSpec

Function = Callable[..., Any]
Name = str | None


def build(kind: type[Stream], spec: Any, inputs: Sequence[Dataset], *arguments: Any) -> Dataset:
    tensors, options = [], {}
    for each in inputs:
        if not isinstance(each, Dataset):
            raise TypeError(f"A dataset is required, but got {each!r}.")
        tensors.append(each._handle)
        for one in each._options:
            options[id(one)] = one
    dataset = Dataset(handles.make(kind, tensors, arguments), spec)
    if options:
        dataset._options = tuple(options.values())
    return dataset


def _seeds(seed: Any) -> tuple[Any, Any]:
    """Two zeros stand for no seed."""
    if isinstance(seed, Tensor):
        return random_seeds.get_seed(1)[0], scalar(seed, "seed")
    first, second = random_seeds.get_seed(seed)
    return first or 0, second or 0


def _workers(count: Any) -> Any:
    return 1 if count is None else scalar(count, "num_parallel_calls")


class Dataset(CompositeTensor, Trackable, structure.Described):
    """A sequence of elements, each a nest of dense, sparse or ragged tensors."""

    _options: tuple[Options, ...] = ()

    def _then(self, kind: type[Stream], *arguments: Any) -> Dataset:
        return build(kind, self.element_spec, [self], *arguments)

    @property
    def _type_spec(self) -> DatasetSpec:
        return DatasetSpec(self.element_spec)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} element_spec={self.element_spec}>"

    # Sources.

    @staticmethod
    @one_call
    def from_tensors(tensors: Any, name: Name = None) -> Dataset:
        """One element."""
        element = structure.normalized(tensors)
        return build(sources.Single, structure.spec_of(element), [], Tensors(structure.tensors_of(element)))

    @staticmethod
    @one_call
    def from_tensor_slices(tensors: Any, name: Name = None) -> Dataset:
        """An element for each position along the first axis."""
        if isinstance(tensors, list) and tensors and all(isinstance(item, Dataset) for item in tensors):
            singles = list(map(Dataset.from_tensors, tensors))
            return Dataset.choose_from_datasets(singles, Dataset.range(len(singles))).assert_cardinality(len(singles))
        batch = structure.normalized(tensors)
        specs = nest.flatten(structure.spec_of(batch))
        spec = nest.pack_sequence_as(batch, list(map(stacking.unbatched_spec, specs)))
        sizes = {each.shape[0] for each in specs if hasattr(each, "shape")}
        if not sizes or len(sizes - {None}) > 1:
            raise ValueError(f"The tensors must have one first size, but they have {list(sizes)}.")
        return build(sources.Slices, spec, [], specs, Tensors(structure.tensors_of(batch)))

    @staticmethod
    def from_generator(
        generator: Function,
        output_types: Any = None,
        output_shapes: Any = None,
        args: Any = None,
        output_signature: Any = None,
        name: Name = None,
    ) -> Dataset:
        """What `generator(*args)` yields. Each pass calls it again."""
        if not callable(generator):
            raise TypeError(f"`generator` must be callable, but is {generator!r}.")
        if (output_signature is None) == (output_types is None) or (output_signature and output_shapes is not None):
            raise TypeError("Give either `output_signature`, or `output_types` with or without `output_shapes`.")
        spec = structure.from_legacy(output_types, output_shapes) if output_signature is None else output_signature
        if not all(isinstance(leaf, TypeSpec) for leaf in nest.flatten(spec)):
            raise TypeError(f"`output_signature` must be a nest of specs, but is {spec!r}.")
        given = Tensors(map(convert_to_tensor, () if args is None else args))
        return build(sources.Generated, spec, [], tracing.checked_generator(generator, spec), given)

    @staticmethod
    def range(*args: Any, output_type: Any = dtypes.int64, name: Name = None) -> Dataset:
        """Python's `range`."""
        if not 1 <= len(args) <= 3:
            raise ValueError(f"`range` takes from 1 to 3 arguments, but got {len(args)}.")
        bounds = [scalar(x, "range") for x in ((0, *args, 1) if len(args) == 1 else (*args, 1)[:3])]
        return build(sources.Range, TensorSpec((), output_type), [], *bounds, dtypes.as_dtype(output_type))

    @staticmethod
    def counter(start: Any = 0, step: Any = 1, dtype: Any = dtypes.int64, name: Name = None) -> Dataset:
        """Counts without end."""
        spec = TensorSpec((), dtype)
        start, step = scalar(start, "start", spec.dtype), scalar(step, "step", spec.dtype)
        return build(sources.Range, spec, [], start, None, step, spec.dtype)

    @staticmethod
    def random(seed: Any = None, rerandomize_each_iteration: bool | None = None, name: Name = None) -> Dataset:
        """Random numbers below 2**32, without end."""
        return build(shuffling.Random, TensorSpec((), dtypes.int64), [], *_seeds(seed), rerandomize_each_iteration)

    @staticmethod
    def list_files(file_pattern: Any, shuffle: bool | None = None, seed: Any = None, name: Name = None) -> Dataset:
        """The paths that match any of the patterns, shuffled unless `shuffle` is false."""
        patterns = nest.map_structure(lambda x: as_path(x) if hasattr(x, "__fspath__") else x, file_pattern)
        paths = file_io.matching_files(convert_to_tensor(patterns, dtypes.string))
        debugging.Assert(shaping.size(paths) > 0, ["No files matched pattern:", patterns])
        dataset = Dataset.from_tensor_slices(paths)
        return dataset if shuffle is False else dataset.shuffle(UNKNOWN, seed)

    # Several datasets.

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: Name = None) -> Dataset:
        """Elements nested like the datasets, until the first of those ends."""
        if bool(args) == (datasets is not None):
            raise TypeError("Give the datasets either as positional arguments or as `datasets`.")
        datasets = args[0] if len(args) == 1 else args or datasets
        if isinstance(datasets, list):
            raise TypeError("The datasets must be nested in tuples or dicts, not in a list.")
        inputs = nest.flatten(datasets)
        specs = [getattr(each, "element_spec", None) for each in inputs]
        return build(ordering.Zip, nest.fill(datasets, iter(specs), False), inputs)

    @one_call
    def concatenate(self, dataset: Dataset, name: Name = None) -> Dataset:
        return build(ordering.Concatenate, _common_spec([self, dataset]), [self, dataset])

    @staticmethod
    def choose_from_datasets(datasets: Any, choice_dataset: Dataset, stop_on_empty_dataset: bool = True) -> Dataset:
        """For each number in `choice_dataset`, the next element of the dataset with that number."""
        if not TensorSpec((), dtypes.int64).is_compatible_with(choice_dataset.element_spec):
            raise TypeError(f"The choices must be int64 scalars, but are {choice_dataset.element_spec}.")
        return build(shuffling.Choose, _common_spec(datasets), [choice_dataset, *datasets], stop_on_empty_dataset)

    @staticmethod
    def sample_from_datasets(
        datasets: Any,
        weights: Any = None,
        seed: Any = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: bool | None = None,
    ) -> Dataset:
        """Each element comes from a dataset that is drawn with these weights."""
        _common_spec(datasets)
        if not isinstance(weights, Dataset):
            weights = [1.0] * len(datasets) if weights is None else weights
            if not convert_to_tensor(weights).shape.is_compatible_with([len(datasets)]):
                raise ValueError(f"There are {len(datasets)} datasets, but the weights are {weights}.")
            if not isinstance(weights, Tensor):
                # One that is never drawn would never be seen to end.
                kept = [pair for pair in builtins.zip(datasets, weights) if pair[1] > 0] or [(datasets[0], 1.0)]
                datasets, weights = map(list, builtins.zip(*kept))
            if len(datasets) == 1:
                return datasets[0]
            weights = Dataset.from_tensors(weights).repeat()
        seeds = Dataset.random(seed, rerandomize_each_iteration).batch(2)
        choices = build(shuffling.Weighted, TensorSpec((), dtypes.int64), [Dataset.zip(weights, seeds)])
        return Dataset.choose_from_datasets(datasets, choices, stop_on_empty_dataset)

    # Functions of elements. The order of elements is always the deterministic one.

    def _map(self, function: Function, workers: Any = 1) -> Dataset:
        traced, spec = tracing.traced(function, self.element_spec)
        return build(mapping.Map, spec, [self], traced, workers)

    def _keyed(self, key_func: Function) -> Dataset:
        return self._map(lambda element: (tracing.spread(key_func)(element), element))

    def map(
        self,
        map_func: Function,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        synchronous: bool | None = None,
        use_unbounded_threadpool: bool = False,
        name: Name = None,
    ) -> Dataset:
        return self._map(tracing.spread(map_func), _workers(num_parallel_calls))

    def _predicate(self, function: Function) -> Any:
        return tracing.scalar_function(tracing.spread(function), self.element_spec, dtypes.bool_, "predicate")

    def filter(self, predicate: Function, name: Name = None) -> Dataset:
        return self._then(mapping.Filter, self._predicate(predicate))

    def rejection_resample(
        self, class_func: Function, target_dist: Any, initial_dist: Any = None, seed: Any = None, name: Name = None
    ) -> Dataset:
        """Pairs of a class and an element, in which the classes occur as often as `target_dist` says."""
        from rillet._src.data.resampling import resampled

        return resampled(self, class_func, target_dist, initial_dist, seed)

    def take_while(self, predicate: Function, name: Name = None) -> Dataset:
        return self._then(mapping.TakeWhile, self._predicate(predicate))

    def flat_map(self, map_func: Function, name: Name = None) -> Dataset:
        """The elements of the dataset that `map_func` makes of each element."""
        return self.interleave(map_func, 1)

    def interleave(
        self,
        map_func: Function,
        cycle_length: Any = None,
        block_length: Any = None,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        name: Name = None,
    ) -> Dataset:
        """Like `flat_map`, but takes `block_length` elements in turn from `cycle_length` datasets."""
        traced, spec = tracing.traced(tracing.spread(map_func), self.element_spec)
        if not isinstance(spec, DatasetSpec):
            raise TypeError(f"`map_func` must return a dataset, but returns {spec}.")
        cycle = scalar(AUTOTUNE if cycle_length is None else cycle_length, "cycle_length")
        block = scalar(1 if block_length is None else block_length, "block_length")
        return build(ordering.Interleave, spec.element_spec, [self], traced, cycle, block, _workers(num_parallel_calls))

    def scan(self, initial_state: Any, scan_func: Function, name: Name = None) -> Dataset:
        """The results of `state, result = scan_func(state, element)`."""
        initial = structure.normalized(initial_state)
        traced, _, spec = tracing.stepping(tracing.users(scan_func), initial, self.element_spec)
        return build(mapping.Scan, spec, [self], traced, Tensors(structure.tensors_of(initial)))

    def reduce(self, initial_state: Any, reduce_func: Function, name: Name = None) -> Any:
        """The last of `state = reduce_func(state, element)`."""
        initial, step = structure.normalized(initial_state), tracing.users(reduce_func)
        traced, spec, _ = tracing.stepping(lambda *pair: (step(*pair), ()), initial, self.element_spec)
        return build(mapping.Fold, spec, [self], traced, Tensors(structure.tensors_of(initial))).get_single_element()

    def apply(self, transformation_func: Callable[[Dataset], Dataset]) -> Dataset:
        dataset = transformation_func(self)
        if not isinstance(dataset, Dataset):
            raise TypeError(f"`transformation_func` must return a dataset, but returned {dataset!r}.")
        return dataset

    # Order and number.

    def shuffle(
        self, buffer_size: Any, seed: Any = None, reshuffle_each_iteration: bool | None = True, name: Name = None
    ) -> Dataset:
        """Draws each element from a buffer of the next `buffer_size`."""
        anew = reshuffle_each_iteration is None or reshuffle_each_iteration
        return self._then(shuffling.Shuffle, *_seeds(seed), anew, scalar(buffer_size, "buffer_size"))

    def repeat(self, count: Any = None, name: Name = None) -> Dataset:
        return self._then(ordering.Repeat, scalar(-1 if count is None else count, "count"))

    def take(self, count: Any, name: Name = None) -> Dataset:
        return self._then(ordering.Take, scalar(count, "count"))

    def skip(self, count: Any, name: Name = None) -> Dataset:
        return self._then(ordering.Skip, scalar(count, "count"))

    def shard(self, num_shards: Any, index: Any, name: Name = None) -> Dataset:
        return self._then(ordering.Shard, scalar(num_shards, "num_shards"), scalar(index, "index"))

    def enumerate(self, start: Any = 0, name: Name = None) -> Dataset:
        return Dataset.zip(Dataset.counter(start), self)

    def unique(self, name: Name = None) -> Dataset:
        if getattr(self.element_spec, "dtype", None) not in (*dtypes.INDICES, dtypes.string):
            raise TypeError(f"`unique` takes elements of one int32, int64 or string, but they are {self.element_spec}.")
        return self._then(ordering.Unique)

    def ignore_errors(self, log_warning: bool = False, name: Name = None) -> Dataset:
        return self._then(ordering.IgnoreErrors, log_warning)

    def assert_cardinality(self, expected_cardinality: Any) -> Dataset:
        return self._then(ordering.Counted, scalar(expected_cardinality, "expected_cardinality"))

    def cache(self, filename: Any = "", name: Name = None) -> Dataset:
        """Keeps the elements of the first whole pass: in memory, or in files whose names start with `filename`."""
        if isinstance(filename, Tensor):
            return self._then(buffering.FileCache, scalar(filename, "filename", dtypes.string))
        return self._then(buffering.FileCache, as_path(filename)) if filename else self._then(buffering.Cache)

    def save(
        self, path: Any, compression: str | None = None, shard_func: Function | None = None, checkpoint_args: Any = None
    ) -> None:
        """Writes the elements to a folder, for `load`. `shard_func` gives each the number of its file."""
        from rillet._src.data import storage

        if checkpoint_args:
            raise NotImplementedError("`checkpoint_args` is not supported: a save that is interrupted starts again.")
        storage.save(self, as_path(path), compression, shard_func)

    @staticmethod
    def load(
        path: Any, element_spec: Any = None, compression: str | None = None, reader_func: Function | None = None,
        wait: bool = False,
    ) -> Dataset:  # fmt: skip
        """What `save` wrote. The shards take turns, unless `reader_func` joins the dataset of them in another way."""
        from rillet._src.data import storage

        if wait:
            raise NotImplementedError("`wait` is for the `tf.data` service, which rillet lacks.")
        return storage.load(as_path(path), element_spec, compression, reader_func)

    def prefetch(self, buffer_size: Any, name: Name = None) -> Dataset:
        return self._then(buffering.Prefetch, scalar(AUTOTUNE if buffer_size is None else buffer_size, "buffer_size"))

    # Batches and windows.

    def _batched(self, kind: type[Stream], spec: Any, sizes: Any, drop: Any, *arguments: Any) -> Dataset:
        sizes, drop = convert_to_tensor(sizes, dtypes.int64), scalar(drop, "drop_remainder", dtypes.bool_)
        known = basic.get_static_value(sizes) if basic.get_static_value(drop) else None
        size = None if known is None or known.min() != known.max() or known.min() < 0 else int(known.min())
        batched = nest.map_structure(lambda leaf: stacking.batched_spec(leaf, size), spec)
        return build(kind, batched, [self], sizes, drop, nest.flatten(spec), *arguments)

    def batch(
        self,
        batch_size: Any,
        drop_remainder: Any = False,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        name: Name = None,
    ) -> Dataset:
        size = scalar(batch_size, "batch_size")
        batches = self._batched(batching.Batch, self.element_spec, size, drop_remainder)
        vars(batches)["_batch_size"] = convert_to_tensor(size, dtypes.int64)  # Keras's `split_dataset` looks for it.
        return batches

    def padded_batch(
        self,
        batch_size: Any,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: Any = False,
        name: Name = None,
    ) -> Dataset:
        """Pads to `padded_shapes`, whose unknown sizes stand for the largest in each batch."""
        spec, *how = padding.plan(self.element_spec, padded_shapes, padding_values)
        return self._batched(batching.PaddedBatch, spec, scalar(batch_size, "batch_size"), drop_remainder, *how)

    def ragged_batch(
        self, batch_size: Any, drop_remainder: Any = False, row_splits_dtype: Any = dtypes.int64, name: Name = None
    ) -> Dataset:
        """Tensors whose shapes vary become ragged batches."""
        dataset = self._map(lambda x: nest.map_structure(lambda leaf: padding.raggedly(leaf, row_splits_dtype), x))

        def ragged(spec: Any) -> Any:
            varies = isinstance(spec, TensorSpec) and spec.shape.rank and not spec.shape.is_fully_defined()
            return RaggedTensorSpec(spec.shape, spec.dtype, 0, row_splits_dtype) if varies else spec

        dataset.element_spec = nest.map_structure(ragged, dataset.element_spec)
        return dataset.batch(batch_size, drop_remainder)

    def unbatch(self, name: Name = None) -> Dataset:
        spec = self.element_spec
        return build(batching.Unbatch, nest.map_structure(stacking.unbatched_spec, spec), [self], nest.flatten(spec))

    def rebatch(self, batch_size: Any, drop_remainder: Any = False, name: Name = None) -> Dataset:
        """Batches of another size, or of each of several sizes in turn."""
        dataset = self.unbatch()
        return dataset._batched(batching.Batch, dataset.element_spec, batch_size, drop_remainder)

    def window(
        self, size: Any, shift: Any = None, stride: Any = 1, drop_remainder: Any = False, name: Name = None
    ) -> Dataset:
        """Windows of `size` elements that lie `stride` apart. Each is nested like an element, and holds datasets."""
        numbers = scalar(size, "size"), scalar(size if shift is None else shift, "shift"), scalar(stride, "stride")
        widths = [len(structure.tensor_specs(leaf)) for leaf in nest.flatten(self.element_spec)]
        spec, drop = nest.map_structure(DatasetSpec, self.element_spec), scalar(drop_remainder, "drop", dtypes.bool_)
        return build(batching.Window, spec, [self], *numbers, drop, widths)

    def group_by_window(
        self,
        key_func: Function,
        reduce_func: Function,
        window_size: Any = None,
        window_size_func: Function | None = None,
        name: Name = None,
    ) -> Dataset:
        """The elements of `reduce_func(key, window)`, for windows of elements that have the same key."""
        if (window_size is None) == (window_size_func is None):
            raise ValueError("Give either `window_size` or `window_size_func`.")
        key, key_of = TensorSpec((), dtypes.int64), tracing.spread(key_func)
        keyed = self._map(lambda element: (structure.normalized(key_of(element), key), element))
        if not isinstance(keyed.element_spec[0], TensorSpec) or not key.is_compatible_with(keyed.element_spec[0]):
            raise ValueError(f"`key_func` must return a scalar int64 tensor, but returns {keyed.element_spec[0]}.")
        size_of = tracing.users(window_size_func) if window_size is None else lambda _: window_size
        sizes = tracing.scalar_function(size_of, key, dtypes.int64, "window_size_func")
        return build(batching.Groups, (key, self._type_spec), [keyed], sizes).flat_map(reduce_func)

    def bucket_by_sequence_length(
        self,
        element_length_func: Function,
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: Any = False,
        name: Name = None,
    ) -> Dataset:
        """Padded batches of elements whose lengths lie between the same two boundaries."""
        if len(bucket_batch_sizes) != len(bucket_boundaries) + 1:
            raise ValueError(f"There must be one more batch size than boundaries, but they are {bucket_batch_sizes}.")
        length_of = tracing.users(element_length_func)

        def bucket(*element: Any) -> Any:
            length = casting.cast(length_of(*element), dtypes.int64)
            return sum((casting.cast(length >= edge, dtypes.int64) for edge in bucket_boundaries), length * 0)

        def size_of(number: Tensor) -> Tensor:
            return basic.constant(bucket_batch_sizes, dtypes.int64)[number]

        def batched(number: Tensor, window: Dataset) -> Dataset:
            if no_padding:
                return window.batch(size_of(number), drop_remainder)
            shapes = padded_shapes
            if pad_to_bucket_boundary:
                shapes = padding.to_boundary(self.element_spec, padded_shapes, bucket_boundaries, number)
            return window.padded_batch(size_of(number), shapes, padding_values, drop_remainder)

        return self.group_by_window(bucket, batched, window_size_func=size_of)

    # Reading.

    def __iter__(self) -> iterators.Iterator:
        if not (executing_eagerly() or inside_function()):
            raise RuntimeError("A graph cannot iterate over a dataset. Use `compat.v1.data.make_one_shot_iterator`.")
        return iterators.Iterator(iterators.new_handle("", self._handle), self.element_spec)

    def __rillet_for__(self) -> Any:
        return iter(self).get_next_as_optional

    def as_numpy_iterator(self) -> iterators.NumpyIterator:
        if not executing_eagerly():
            raise RuntimeError("`as_numpy_iterator` works only when running eagerly.")
        return iterators.NumpyIterator(iter(self))

    make_one_shot_iterator = iterators.make_one_shot_iterator
    make_initializable_iterator = iterators.make_initializable_iterator

    def get_single_element(self, name: Name = None) -> Any:
        return iterators.fetched(handles.single_element, self._handle, self.element_spec)

    def cardinality(self) -> Tensor:
        """The number of elements, or `INFINITE_CARDINALITY` or `UNKNOWN_CARDINALITY`."""
        return handles.cardinality(self._handle)

    def __len__(self) -> int:
        if not executing_eagerly():
            raise TypeError("A dataset has a length only when running eagerly. Use `cardinality()`.")
        count = int(self.cardinality())  # type: ignore[call-overload]
        if count < 0:
            raise TypeError(f"The dataset's length is {'infinite' if count == INFINITE else 'unknown'}.")
        return count

    def __bool__(self) -> bool:
        return True

    def options(self) -> Options:
        merged = Options()
        for each in self._options:
            merged = merged.merge(each)
        return merged

    def with_options(self, options: Options, name: Name = None) -> Dataset:
        dataset = Dataset(self._handle, self.element_spec)
        dataset._options = (*self._options, Options().merge(options))
        return dataset


class DatasetSpec(structure.HolderSpec):
    value_type, _dtype = Dataset, dtypes.variant

    def __init__(self, element_spec: Any, dataset_shape: Any = ()) -> None:
        if TensorShape(dataset_shape).rank != 0:
            raise NotImplementedError(f"`dataset_shape` must be that of a scalar, but is {dataset_shape}.")
        super().__init__(element_spec)


def _common_spec(datasets: Sequence[Dataset]) -> Any:
    if not datasets or not all(isinstance(each, Dataset) for each in datasets):
        raise (TypeError if datasets else ValueError)(f"One or more datasets are required, but got {datasets!r}.")
    spec = datasets[0].element_spec
    for other in datasets[1:]:
        spec = structure.common_spec(spec, other.element_spec, "The datasets' elements")
    return spec
