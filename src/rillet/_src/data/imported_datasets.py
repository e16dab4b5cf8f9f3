"""TensorFlow's dataset ops, as its files hold them. Each gives the plan of one of rillet's streams.

A file may state any types, so a plan here knows the true ones of its elements, and functions are checked against those.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rillet._src import files
from rillet._src.codecs import records
from rillet._src.core import dtypes
from rillet._src.core.attributes import DTypes
from rillet._src.core.context import Body
from rillet._src.core.errors import UnimplementedError, invalid
from rillet._src.core.op import Op
from rillet._src.core.specs import Array
from rillet._src.core.tensor import boxed
from rillet._src.core.type_specs import TensorSpec
from rillet._src.data import batching, buffering, mapping, ordering, shuffling, sources
from rillet._src.data.blocks import Element
from rillet._src.data.calls import Call, Traced
from rillet._src.data.stream import AUTOTUNE, Plan, Stream
from rillet._src.files import access

# These describe the elements, tune TensorFlow's threads, or allow an order other than the one that rillet keeps.
_IGNORED = """algorithm buffer_size_min cardinality_options cpu_budget deterministic force_synchronous has_captured_ref
is_files legacy_autotune metadata optimization_configs output_shapes output_types parallel_copy preserve_cardinality
ram_budget replicate_on_split serialized_options slack_period sloppy use_default_device use_inter_op_parallelism
use_unbounded_threadpool"""


class TypedPlan(Plan):
    def __init__(self, types: DTypes, kind: type[Stream], inputs: Sequence[Plan], *arguments: Any) -> None:
        super().__init__(kind, inputs, arguments)
        self.types = types

    @property
    def specs(self) -> list[TensorSpec]:
        """TensorFlow passes a sparse or ragged tensor as a variant, so all are dense."""
        return [TensorSpec(None, dtype) for dtype in self.types]

    def then(self, kind: type[Stream], *arguments: Any) -> TypedPlan:
        return TypedPlan(self.types, kind, [self], *arguments)


def declare(names: str, signature: str, shape: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Declares ops that differ only in name, and gives back their kernel."""

    def decorate(function: Callable[..., Any]) -> Any:
        own = function.__annotations__
        ignored = [name for name in _IGNORED.split() if name not in own]
        for name in names.split():
            Op(name, signature, function, shape=shape, stateful=True, differentiable=False, ignores=ignored)
        return function

    return decorate


def scalar_shape(*inputs: Any, **attrs: Any) -> tuple[()]:
    return ()


def _dataset(names: str, inputs: str) -> Callable[[Callable[..., Any]], Any]:
    """Its kernel may return the plan itself, which NumPy takes for a scalar."""
    return declare(names, f"{inputs} -> handle: variant", scalar_shape)


def value_of(array: Array) -> Any:
    if array.ndim:
        raise invalid(f"an input that must be a scalar has shape {list(array.shape)}.")
    return array.item()


def plan_of(dataset: Any) -> TypedPlan:
    plan = dataset if isinstance(dataset, TypedPlan) else value_of(dataset)
    if not isinstance(plan, TypedPlan):
        raise invalid(f"an input must be a dataset of the loaded graph, but holds {plan!r}.")
    return plan


def check_types(what: str, found: Sequence[Any], wanted: Sequence[Any]) -> None:
    if tuple(found) != tuple(wanted):
        raise invalid(f"{what} must be {[each.name for each in wanted]}, but are {[each.name for each in found]}.")


def _results(function: Body) -> DTypes:
    return tuple(tensor.dtype for tensor in function.outputs)


def call_of(function: Any, taken: DTypes, captured: Sequence[Array], given: DTypes | None = None) -> Call:
    """`taken` includes the types of what is captured."""
    check_types(f"the inputs of {function.name!r}", [tensor.dtype for tensor in function.inputs], taken)
    if given is not None:
        check_types(f"the results of {function.name!r}", _results(function), given)
    if Traced not in function.derived:
        function.derived[Traced] = Traced(function)
    return Call(function.derived[Traced], captured)


# Sources.


@_dataset("TensorDataset", "*Toutput_types")
def _single(components: list[Array], *, Toutput_types: DTypes) -> TypedPlan:
    return TypedPlan(Toutput_types, sources.Single, [], components)


@_dataset("TensorSliceDataset", "*Toutput_types")
def _slices(components: list[Array], *, Toutput_types: DTypes) -> TypedPlan:
    return TypedPlan(Toutput_types, sources.Slices, [], [TensorSpec(None)] * len(components), components)


@_dataset("RangeDataset", "int64, int64, int64")
def _range(start: Array, stop: Array, step: Array, *, output_types: DTypes) -> TypedPlan:
    if len(output_types) != 1 or not output_types[0].is_numeric:
        raise invalid(f"`output_types` must be one type of numbers, but is {output_types}.")
    return TypedPlan(output_types, sources.Range, [], *map(value_of, (start, stop, step)), output_types[0])


def _records(chunks: Callable[..., Any], filenames: Array, *options: Array) -> TypedPlan:
    for path in filenames.flat:  # Now, since they are read outside of this op.
        access.check(files.as_path(path))
    paths = _slices([filenames.ravel()], Toutput_types=(dtypes.string,))
    return paths.then(sources.Records, chunks, *map(value_of, options))


@_dataset("TFRecordDataset", "string, string, int64")
def _tf_records(filenames: Array, compression_type: Array, buffer_size: Array) -> TypedPlan:
    return _records(records.read_records, filenames, compression_type)


@_dataset("TextLineDataset", "string, string, int64")
def _lines(filenames: Array, compression_type: Array, buffer_size: Array) -> TypedPlan:
    return _records(records.read_lines, filenames, compression_type)


@_dataset("FixedLengthRecordDatasetV2", "string, int64, int64, int64, int64, string")
def _fixed_records(
    filenames: Array, header_bytes: Array, record_bytes: Array, footer_bytes: Array, buffer_size: Array,
    compression_type: Array,
) -> TypedPlan:  # fmt: skip
    return _records(records.read_fixed, filenames, compression_type, record_bytes, header_bytes, footer_bytes)


# Functions of elements.


@_dataset("MapDataset", "variant, *Targuments")
def _map(input_dataset: Array, other_arguments: list[Array], *, f: Body, Targuments: DTypes) -> TypedPlan:
    return _parallel_map(input_dataset, other_arguments, np.array(1), f=f, Targuments=Targuments)


@_dataset("ParallelMapDataset", "variant, *Targuments, int32")
@_dataset("ParallelMapDatasetV2", "variant, *Targuments, int64")
def _parallel_map(
    input_dataset: Array, other_arguments: list[Array], num_parallel_calls: Array, *, f: Body, Targuments: DTypes
) -> TypedPlan:
    plan, workers = plan_of(input_dataset), 1 if value_of(num_parallel_calls) == 1 else AUTOTUNE
    return TypedPlan(_results(f), mapping.Map, [plan], call_of(f, plan.types + Targuments, other_arguments), workers)


@_dataset("MapAndBatchDataset ExperimentalMapAndBatchDataset", "variant, *Targuments, int64, int64, bool")
def _map_and_batch(
    input_dataset: Array, other_arguments: list[Array], batch_size: Array, num_parallel_calls: Array,
    drop_remainder: Array, *, f: Body, Targuments: DTypes,
) -> TypedPlan:  # fmt: skip
    mapped = _parallel_map(input_dataset, other_arguments, num_parallel_calls, f=f, Targuments=Targuments)
    return _batch(mapped, batch_size, drop_remainder)


def _testing(name: str, kind: type[Stream]) -> None:
    @_dataset(name, "variant, *Targuments")
    def test(input_dataset: Array, other_arguments: list[Array], *, predicate: Body, Targuments: DTypes) -> TypedPlan:
        plan = plan_of(input_dataset)
        return plan.then(kind, call_of(predicate, plan.types + Targuments, other_arguments, (dtypes.bool_,)))


_testing("FilterDataset", mapping.Filter)
_testing("TakeWhileDataset", mapping.TakeWhile)


@_dataset("ScanDataset", "variant, *Tstate, *Targuments")
def _scan(
    input_dataset: Array, initial_state: list[Array], other_arguments: list[Array], *, f: Body, Tstate: DTypes,
    Targuments: DTypes,
) -> TypedPlan:  # fmt: skip
    plan, rest = plan_of(input_dataset), _results(f)[len(Tstate) :]
    call = call_of(f, Tstate + plan.types + Targuments, other_arguments, Tstate + rest)
    return TypedPlan(rest, mapping.Scan, [plan], call, initial_state)


class _Interleave(ordering.Interleave):
    def reopen(self, origin: Element) -> Stream:
        plan = plan_of(self.call(origin)[0])
        check_types("the inner dataset's elements", plan.types, self.plan.types)  # type: ignore[attr-defined]
        return plan.open(origin)


@_dataset("InterleaveDataset", "variant, *Targuments, int64, int64")
def _interleave(
    input_dataset: Array, other_arguments: list[Array], cycle_length: Array, block_length: Array, *, f: Body,
    Targuments: DTypes, output_types: DTypes,
) -> TypedPlan:  # fmt: skip
    plan = plan_of(input_dataset)
    call = call_of(f, plan.types + Targuments, other_arguments, (dtypes.variant,))
    return TypedPlan(output_types, _Interleave, [plan], call, value_of(cycle_length), value_of(block_length), 1)


@_dataset("FlatMapDataset", "variant, *Targuments")
def _flat_map(
    input_dataset: Array, other_arguments: list[Array], *, f: Body, Targuments: DTypes, output_types: DTypes
) -> TypedPlan:
    one = np.array(1)
    return _interleave(input_dataset, other_arguments, one, one, f=f, Targuments=Targuments, output_types=output_types)


@_dataset("ParallelInterleaveDatasetV2 ParallelInterleaveDatasetV3", "variant, *Targuments, int64, int64, int64")
def _parallel_interleave(
    input_dataset: Array, other_arguments: list[Array], cycle_length: Array, block_length: Array,
    num_parallel_calls: Array, *, f: Body, Targuments: DTypes, output_types: DTypes,
) -> TypedPlan:  # fmt: skip
    attrs = {"f": f, "Targuments": Targuments, "output_types": output_types}
    return _interleave(input_dataset, other_arguments, cycle_length, block_length, **attrs)


@_dataset("ParallelInterleaveDatasetV4", "variant, *Targuments, int64, int64, int64, int64, int64")
def _buffered_interleave(
    input_dataset: Array, other_arguments: list[Array], cycle_length: Array, block_length: Array,
    buffer_output_elements: Array, prefetch_input_elements: Array, num_parallel_calls: Array, *, f: Body,
    Targuments: DTypes, output_types: DTypes,
) -> TypedPlan:  # fmt: skip
    attrs = {"f": f, "Targuments": Targuments, "output_types": output_types}
    return _interleave(input_dataset, other_arguments, cycle_length, block_length, **attrs)


# Batches.


@_dataset("BatchDatasetV2", "variant, int64, bool")
def _batch(input_dataset: Array, batch_size: Array, drop_remainder: Array) -> TypedPlan:
    plan = plan_of(input_dataset)
    return plan.then(batching.Batch, value_of(batch_size), value_of(drop_remainder), plan.specs)


@_dataset("BatchDataset", "variant, int64")
def _old_batch(input_dataset: Array, batch_size: Array) -> TypedPlan:
    return _batch(input_dataset, batch_size, np.array(False))


@_dataset("ParallelBatchDataset", "variant, int64, int64, bool")
def _parallel_batch(
    input_dataset: Array, batch_size: Array, num_parallel_calls: Array, drop_remainder: Array
) -> TypedPlan:
    return _batch(input_dataset, batch_size, drop_remainder)


@_dataset("PaddedBatchDatasetV2", "variant, int64, N*int64, *Toutput_types, bool")
def _padded_batch(
    input_dataset: Array, batch_size: Array, padded_shapes: list[Array], padding_values: list[Array],
    drop_remainder: Array, *, Toutput_types: DTypes,
) -> TypedPlan:  # fmt: skip
    plan = plan_of(input_dataset)
    check_types("the padding values", Toutput_types, plan.types)
    if [x.ndim for x in (*padded_shapes, *padding_values)] != [1] * len(plan.types) + [0] * len(plan.types):
        raise invalid(f"each of the {len(plan.types)} components needs a vector of sizes and a scalar to pad with.")
    size, drop = value_of(batch_size), value_of(drop_remainder)
    return plan.then(batching.PaddedBatch, size, drop, plan.specs, padded_shapes, padding_values)


@_dataset("PaddedBatchDataset", "variant, int64, N*int64, *Toutput_types")
def _old_padded_batch(
    input_dataset: Array, batch_size: Array, padded_shapes: list[Array], padding_values: list[Array], *,
    Toutput_types: DTypes,
) -> TypedPlan:  # fmt: skip
    drop = np.array(False)
    return _padded_batch(input_dataset, batch_size, padded_shapes, padding_values, drop, Toutput_types=Toutput_types)


@_dataset("UnbatchDataset", "variant")
def _unbatch(input_dataset: Array) -> TypedPlan:
    plan = plan_of(input_dataset)
    return plan.then(batching.Unbatch, plan.specs)


# Order and number.


def _counting(name: str, kind: type[Stream]) -> None:
    _dataset(name, "variant, int64")(lambda input_dataset, count: plan_of(input_dataset).then(kind, value_of(count)))


_counting("RepeatDataset", ordering.Repeat)
_counting("TakeDataset", ordering.Take)
_counting("SkipDataset", ordering.Skip)


@_dataset("ShardDataset", "variant, int64, int64")
def _shard(input_dataset: Array, num_shards: Array, index: Array, *, require_non_empty: bool = False) -> TypedPlan:
    if require_non_empty:
        raise UnimplementedError.of("`require_non_empty` is not supported.")
    return plan_of(input_dataset).then(ordering.Shard, value_of(num_shards), value_of(index))


@_dataset("ZipDataset", "N*variant")
def _zip(input_datasets: list[Array]) -> TypedPlan:
    if not input_datasets:
        raise invalid("there must be at least one dataset.")
    plans = list(map(plan_of, input_datasets))
    return TypedPlan(tuple(dtype for plan in plans for dtype in plan.types), ordering.Zip, plans)


@_dataset("ConcatenateDataset", "variant, variant")
def _concatenate(input_dataset: Array, another_dataset: Array) -> TypedPlan:
    first, second = plan_of(input_dataset), plan_of(another_dataset)
    check_types("the second dataset's elements", second.types, first.types)
    return TypedPlan(first.types, ordering.Concatenate, [first, second])


@_dataset("ShuffleDataset", "variant, int64, int64, int64")
def _old_shuffle(
    input_dataset: Array, buffer_size: Array, seed: Array, seed2: Array, *, reshuffle_each_iteration: bool = True
) -> TypedPlan:
    seeds = value_of(seed), value_of(seed2)
    return plan_of(input_dataset).then(shuffling.Shuffle, *seeds, reshuffle_each_iteration, value_of(buffer_size))


@_dataset("ShuffleDatasetV3", "variant, int64, int64, int64, resource")
def _shuffle(
    input_dataset: Array, buffer_size: Array, seed: Array, seed2: Array, seed_generator: Array, *,
    reshuffle_each_iteration: bool = True,
) -> TypedPlan:  # fmt: skip
    return _old_shuffle(input_dataset, buffer_size, seed, seed2, reshuffle_each_iteration=reshuffle_each_iteration)


@_dataset("CacheDataset", "variant, string")
def _old_cache(input_dataset: Array, filename: Array) -> TypedPlan:
    if value_of(filename):
        raise UnimplementedError.of(f"a loaded graph may cache in memory, but not in the file {value_of(filename)!r}.")
    return plan_of(input_dataset).then(buffering.Cache)


@_dataset("CacheDatasetV2", "variant, string, resource")
def _cache(input_dataset: Array, filename: Array, cache: Array) -> TypedPlan:
    return _old_cache(input_dataset, filename)


@declare("DummySeedGenerator DummyMemoryCache", "-> handle: resource", scalar_shape)
def _unused_resource() -> Array:
    """A plan keeps its own seeds and cache."""
    return boxed(None)


@_dataset("PrefetchDataset", "variant, int64")
def _prefetch(input_dataset: Array, buffer_size: Array) -> TypedPlan:
    return plan_of(input_dataset).then(buffering.Prefetch, value_of(buffer_size))


# These only tune TensorFlow's own pipeline.
_dataset("OptionsDataset ModelDataset FinalizeDataset", "variant")(lambda input_dataset: plan_of(input_dataset))
_dataset("OptimizeDataset", "variant, string")(lambda input_dataset, optimizations: plan_of(input_dataset))
_dataset("RewriteDataset", "variant, string")(lambda input_dataset, rewrite_name: plan_of(input_dataset))
