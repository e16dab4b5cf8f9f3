"""Looking up rows of an embedding table, which may be split into shards."""

from __future__ import annotations

from typing import Any

from rillet._src.core import dtypes, nest
from rillet._src.core.context import current
from rillet._src.core.conversion import convert_to_tensor, is_tensor
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    arithmetic,
    casting,
    creation,
    gathering,
    joining,
    logic,
    norms,
    partitions,
    reductions,
    scans,
    searching,
    segments,
    shaping,
)


def _shards(params: Any) -> list[Any]:
    shards = nest.listed(params)
    if params is None or not shards:
        raise ValueError("An embedding lookup needs at least one table in `params`.")
    return [shard if is_tensor(shard) else convert_to_tensor(shard) for shard in shards]


def _rows(table: Any, ids: Any, name: str | None = None) -> Tensor:
    return table.sparse_read(ids, name) if hasattr(table, "sparse_read") else gathering.gather(table, ids, name=name)


def _sharded_rows(shards: list[Any], ids: Tensor, strategy: str) -> Tensor:
    """With "mod" the ids are dealt out in turn. With "div" each shard holds a run, and the first runs are longer."""
    flat, count = shaping.reshape(ids, [-1]), len(shards)
    if strategy == "mod":
        owners, local = flat % count, flat // count
    else:
        total = casting.cast(sum(shaping.size_along(convert_to_tensor(shard), 0) for shard in shards), ids.dtype)
        run, longer = total // count, total % count
        owners = arithmetic.maximum(flat // (run + 1), (flat - longer) // arithmetic.maximum(run, 1))
        local = flat - owners * run - arithmetic.minimum(owners, longer)
    places, local = (
        partitions.dynamic_partition(values, casting.cast(owners, dtypes.int32), count)
        for values in (creation.range(shaping.size(flat)), local)
    )
    rows = partitions.dynamic_stitch(places, list(map(_rows, shards, local)))
    return shaping.reshape(rows, [*shaping.sizes(ids), *shaping.sizes(rows)[1:]])


def lookup(
    params: Any, ids: Any, partition_strategy: str = "mod", name: str | None = None, validate_indices: bool = True,
    max_norm: Any = None,
) -> Any:  # fmt: skip
    """`embedding_lookup`, with a choice of how ids are spread over the shards. They are always validated."""
    if partition_strategy not in ("mod", "div"):
        raise ValueError(f"`partition_strategy` must be 'mod' or 'div', but is {partition_strategy!r}.")
    if hasattr(ids, "with_flat_values"):
        return ids.with_flat_values(lookup(params, ids.flat_values, partition_strategy, name, max_norm=max_norm))
    shards, ids = _shards(params), convert_to_tensor(ids)
    rows = _rows(shards[0], ids, name) if len(shards) == 1 else _sharded_rows(shards, ids, partition_strategy)
    if max_norm is None:
        return rows
    return norms.clip_by_norm(rows, max_norm, creation.range(shaping.rank(ids), shaping.rank(rows)))


def embedding_lookup(params: Any, ids: Any, max_norm: Any = None, name: str | None = None) -> Any:
    """The rows at `ids`, each scaled down to at most `max_norm`. A list of tables is read as their concatenation."""
    return lookup(params, ids, "div", name, max_norm=max_norm)


def _against(vector: Tensor, rows: Tensor) -> Tensor:
    return shaping.reshape(vector, [-1] + [1] * (len(rows.shape) - 1))


def _combined(rows: Tensor, bags: Tensor, weights: Tensor | None, count: Any, combiner: str) -> Tensor:
    """The weighted total of the rows in each of `count` bags, divided as `combiner` says."""
    if combiner not in ("sum", "mean", "sqrtn"):
        raise ValueError(f"`combiner` must be 'sum', 'mean' or 'sqrtn', but is {combiner!r}.")
    wide = casting.cast(rows, dtypes.float32) if rows.dtype in dtypes.HALVES else rows
    if weights is None:
        weights = creation.ones_like(bags, wide.dtype)
    else:
        weights = casting.cast(weights, wide.dtype)
        wide *= _against(weights, wide)
    total = segments.unsorted_segment_sum(wide, bags, count)
    if combiner != "sum":
        mass = segments.unsorted_segment_sum(weights if combiner == "mean" else weights * weights, bags, count)
        total = arithmetic.divide_no_nan(total, _against(mass if combiner == "mean" else arithmetic.sqrt(mass), total))
    return casting.cast(total, rows.dtype)


def _entries(ids: Any, weights: Any) -> tuple[Any, Tensor | None]:
    """Sparse ids, and a weight for each if there are weights. Both may be given as ragged tensors."""
    ids, weights = (x.to_sparse() if hasattr(x, "to_sparse") else x for x in (ids, weights))
    if not all(hasattr(x, "dense_shape") for x in (ids, ids if weights is None else weights)):
        raise TypeError(f"The ids and weights must be sparse or ragged, but are {ids!r} and {weights!r}.")
    if weights is not None:
        ids.values.shape.assert_is_compatible_with(weights.values.shape)
    return ids, None if weights is None else weights.values


def _entry_rows(params: Any, ids: Tensor, strategy: str, max_norm: Any, name: str | None = None) -> Tensor:
    """The rows at a vector of ids. The gradient names each row once, since Keras's optimizers square its slices."""
    scope = current.get()
    if scope.context.eager and not scope.tapes:
        return lookup(params, ids, strategy, name, max_norm=max_norm)
    distinct, places = searching.unique(ids)
    return gathering.gather(lookup(params, distinct, strategy, name, max_norm=max_norm), places)


def lookup_sparse(
    params: Any, sp_ids: Any, sp_weights: Any, partition_strategy: str = "mod", name: str | None = None,
    combiner: str | None = None, max_norm: Any = None, allow_fast_lookup: bool = False,
) -> Tensor:  # fmt: skip
    """`embedding_lookup_sparse`, with a choice of how ids are spread over the shards."""
    ids, weights = _entries(sp_ids, sp_weights)
    rows, bags = _entry_rows(params, ids.values, partition_strategy, max_norm, name), ids.indices[:, 0]
    return _combined(rows, bags, weights, arithmetic.maximum(reductions.reduce_max(bags), -1) + 1, combiner or "mean")


def embedding_lookup_sparse(
    params: Any, sp_ids: Any, sp_weights: Any, combiner: str | None = None, max_norm: Any = None,
    name: str | None = None, allow_fast_lookup: bool = False,
) -> Tensor:  # fmt: skip
    """For each row of ids, up to the last that has any, the "sum", "mean" or "sqrtn" of their embeddings."""
    return lookup_sparse(params, sp_ids, sp_weights, "div", name, combiner, max_norm)


def safe_lookup_sparse(
    embedding_weights: Any, sparse_ids: Any, sparse_weights: Any = None, combiner: str | None = "mean",
    default_id: Any = None, name: str | None = None, partition_strategy: str = "div", max_norm: Any = None,
    allow_fast_lookup: bool = False,
) -> Tensor:  # fmt: skip
    """`safe_embedding_lookup_sparse`, with a choice of how ids are spread over the shards."""
    ids, weights = _entries(sparse_ids, sparse_weights)
    outer, valid = ids.dense_shape[:-1], ids.values >= 0
    if weights is not None and combiner != "sum":
        valid &= weights > 0
    kept = searching.where(valid)[:, 0]
    strides = scans.cumprod(outer, exclusive=True, reverse=True)
    bags = reductions.reduce_sum(gathering.gather(ids.indices, kept)[:, :-1] * strides, 1)
    rows = _entry_rows(embedding_weights, gathering.gather(ids.values, kept), partition_strategy, max_norm)
    weights, count = None if weights is None else gathering.gather(weights, kept), reductions.reduce_prod(outer)
    result = _combined(rows, bags, weights, count, combiner or "mean")
    if default_id is not None:
        sizes = segments.unsorted_segment_sum(creation.ones_like(bags), bags, count)
        default = lookup(embedding_weights, default_id, partition_strategy, max_norm=max_norm)
        result = logic.select(_against(sizes > 0, result), result, default)
    return shaping.reshape(result, joining.concat([outer, shaping.shape(result, dtypes.int64)[1:]], 0), name=name)


def safe_embedding_lookup_sparse(
    embedding_weights: Any, sparse_ids: Any, sparse_weights: Any = None, combiner: str | None = "mean",
    default_id: Any = None, max_norm: Any = None, name: str | None = None, allow_fast_lookup: bool = False,
) -> Tensor:  # fmt: skip
    """Combines embeddings along the last axis of the ids, leaving out negative ids.

    So are weights that are not positive, unless they are summed. Empty rows get zeros, or the row at `default_id`.
    """
    return safe_lookup_sparse(
        embedding_weights, sparse_ids, sparse_weights, combiner, default_id, name, "div", max_norm
    )
