"""Machine-code stand-ins for the NumPy kernels that cannot be fused, since they handle strings or find their own sizes.

Each is `kernel(attrs, *arrays)`, runs once the op's shape rule has passed, and gives a list of arrays. It may raise
`DeclinedError`: the NumPy kernel then computes the result, or explains what is wrong.
"""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable, Collection, Sequence

from rillet._src.core import dtypes
from rillet._src.core.dtypes import DType
from rillet._src.core.kernels import Runner
from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array

_DTYPES = frozenset([*dtypes.REALS, dtypes.bool_, dtypes.string, dtypes.resource]) - {*dtypes.HALVES, dtypes.uint64}
_TRANSFORMS = [kind + rank for kind in ("FFT", "IFFT", "RFFT", "IRFFT") for rank in ("", "2D", "3D")]
_REAL = dtypes.float32, dtypes.float64
# The kernels that take only some dtypes, by their first input.
_ONLY: dict[str, Collection[DType]] = {
    **dict.fromkeys(["MatrixSolve", "MatrixInverse", "SelfAdjointEigV2", "_Categorical", "Complex"], _REAL),
    **dict.fromkeys(["Igamma", "Igammac"], _REAL[:1]),
    **dict.fromkeys(_TRANSFORMS, (*_REAL, *dtypes.COMPLEX)),
    "MatrixTriangularSolve": _REAL,
    "Lgamma": _REAL[1:],
}
# The module and function for each op. They are imported, and compiled, when first needed.
KERNELS = {
    "Where": "searching.where",
    "Unique": "searching.unique",
    "UniqueWithCounts": "searching.unique_with_counts",
    "TopKV2": "searching.top_k",
    "LowerBound": "searching.lower_bound",
    "UpperBound": "searching.upper_bound",
    "NonMaxSuppressionV4": "searching.suppress",
    "RaggedRange": "ragged.ranges",
    "RaggedTensorToTensor": "ragged.to_tensor",
    "GatherV2": "scattering.gather",
    "GatherNd": "scattering.gather_nd",
    "TensorScatterUpdate": "scattering.scatter_update",
    "SparseToDense": "scattering.to_dense",
    "SparseFillEmptyRows": "scattering.fill_empty_rows",
    "TensorScatterAdd": "totals.scatter_add",
    "ScatterNd": "totals.scatter_nd",
    "SparseTensorDenseMatMul": "totals.sparse_product",
    "SparseReshape": "scattering.reshape",
    "SparseAdd": "scattering.add",
    "HistogramFixedWidth": "totals.histogram",
    "SegmentMax": "totals.segment_max",
    "SegmentMin": "totals.segment_min",
    "Bincount": "totals.bincount",
    "DenseBincount": "totals.bincount",
    "Cumsum": "totals.cumsum",
    "Cumprod": "totals.cumprod",
    "SegmentSum": "totals.segment_sum",
    "SparseSegmentSum": "totals.sparse_segment_sum",
    "SparseSegmentMean": "totals.sparse_segment_mean",
    "SparseSegmentSqrtN": "totals.sparse_segment_sqrt_n",
    "UnsortedSegmentSum": "totals.unsorted_sum",
    "UnsortedSegmentMax": "totals.unsorted_max",
    "UnsortedSegmentMin": "totals.unsorted_min",
    "_SparseBags": "totals.sparse_bags",
    "_PaddedBags": "totals.padded_bags",
    "LookupTableFindV2": "tables.find",
    "_LookupTableFindSome": "tables.find",
    "Equal": "strings.equal",
    "NotEqual": "strings.not_equal",
    "StringToHashBucketFast": "strings.to_hash_bucket",
    "StringJoin": "strings.join",
    "StringNGrams": "strings.ngrams",
    "StringSplit": "strings.split_on_any",
    "StringSplitV2": "strings.split",
    "StringToNumber": "strings.to_number",
    "StringLength": "strings.length",
    "Substr": "strings.substring",
    "DecodeCSV": "strings.decode_csv",
    "AsString": "strings.as_string",
    "_PhiloxBlocks": "numbers.philox_blocks",
    "_Cubics": "numbers.cubics",
    "_Categorical": "scores.categorical",
    "InTopKV2": "scores.in_top_k",
    "Complex": "fourier.from_parts",
    "Lgamma": "special.lgamma",
    "Igamma": "special.igamma",
    "Igammac": "special.igammac",
    "MatrixSolve": "matrices.solve",
    "MatrixTriangularSolve": "matrices.solve_triangular",
    "MatrixInverse": "matrices.inverse",
    "SelfAdjointEigV2": "matrices.eigen",
    **{name: f"fourier.{name.replace('R', '').lower()}" for name in _TRANSFORMS},
    "ParseExample": "examples.parse",
    "ParseExampleV2": "examples.parse_v2",
}
# These run just when an input has so many elements, and most round differently. All others give the
# very bits that NumPy gives, so a caller cannot tell which of the two has run.
ROUND_DIFFERENTLY = {
    **dict.fromkeys(["SegmentSum", "SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"], 0),
    **dict.fromkeys(["_SparseBags", "_PaddedBags"], 0),
    **dict.fromkeys(["SelfAdjointEigV2", "Igamma", "Igammac"], 64),
    **dict.fromkeys(["MatrixSolve", "MatrixInverse"], 1 << 10),
    **dict.fromkeys(["Complex", "Lgamma"], 1 << 12),
    **dict.fromkeys(["MatrixTriangularSolve", *_TRANSFORMS], 1 << 13),
}
# These decline all sizes that the shape rule refuses, so it need only pass once for each set of ranks.
CHECK_SIZES = frozenset(
    name
    for name, place in KERNELS.items()
    if place.startswith(("strings.", "totals.sparse_segment", "scattering.", "tables.", "ragged."))
    or name in ("Where", "Unique", "NonMaxSuppressionV4", "Cumsum", "Bincount", "_SparseBags", "_PaddedBags")
) - {"StringJoin", "TensorScatterUpdate"}


def covers(op: Op, attrs: Attrs, size: float = math.inf) -> bool:
    """`size` is that of the largest input."""
    if size < ROUND_DIFFERENTLY.get(op.name, 0):
        return False
    if op.name in _ONLY:
        return attrs.input_dtypes[0] in _ONLY[op.name]
    if op.name == "AsString":
        return attrs.input_dtypes[0] in dtypes.INDICES and attrs.keywords == op.signature.defaults
    if KERNELS.get(op.name, "").startswith("strings."):
        is_plain = attrs.get("unit", "BYTE") == "BYTE" and not attrs.get("select_cols")
        return attrs.input_dtypes[0] is dtypes.string and is_plain
    if dtypes.resource in attrs.output_dtypes or attrs.get("batch_dims"):
        return False
    return op.name in KERNELS and _DTYPES.issuperset(attrs.input_dtypes)


@functools.cache
def kernel(name: str) -> Callable[..., list[Array]]:
    module, function = KERNELS[name].split(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), function)


def runner(op: Op, attrs: Attrs, reference: Runner) -> Runner:
    name = op.name

    def run(arrays: Sequence[Array]) -> list[Array]:
        try:
            return kernel(name)(attrs, *arrays)
        except (ValueError, MemoryError):  # `DeclinedError`, or NumPy's refusal of a size.
            pass
        return reference(arrays)

    return run
