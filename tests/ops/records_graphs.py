RECORDS = []

_CONTROL = [prefix + name for name in ("Switch", "Merge", "Enter", "Exit", "NextIteration") for prefix in ("", "Ref")]
_SCATTERS = [f"Scatter{kind}" for kind in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max")]
_SCATTERS += [f"ScatterNd{kind}" for kind in ("Update", "Add", "Sub", "Min", "Max")]
_VARIABLES = [
    "Variable",
    "VariableV2",
    "TemporaryVariable",
    "DestroyTemporaryVariable",
    "IsVariableInitialized",
    "RefIdentity",
    "Assign",
    "AssignAdd",
    "AssignSub",
    "CountUpTo",
    "StridedSliceAssign",
]

TESTED_ELSEWHERE = {
    **dict.fromkeys([*_CONTROL, "LoopCond", "ControlTrigger"], "graph/test_dataflow.py"),
    **dict.fromkeys(_VARIABLES + _SCATTERS, "graph/test_references.py"),
}

_DATASETS = """Tensor TensorSlice Range TFRecord TextLine Map ParallelMap MapAndBatch ExperimentalMapAndBatch Filter
TakeWhile Scan Reduce Interleave FlatMap Batch ParallelBatch PaddedBatch Unbatch Repeat Take Skip Shard Zip Concatenate
Shuffle Cache Prefetch Options Model Finalize Optimize Rewrite"""
_PIPELINES = """FixedLengthRecordDatasetV2 ParallelMapDatasetV2 ParallelInterleaveDatasetV2 ParallelInterleaveDatasetV3
ParallelInterleaveDatasetV4 BatchDatasetV2 PaddedBatchDatasetV2 ShuffleDatasetV3 CacheDatasetV2 DummySeedGenerator
DummyMemoryCache Iterator IteratorV2 OneShotIterator AnonymousIterator AnonymousIteratorV2 AnonymousIteratorV3
DeleteIterator MakeIterator IteratorGetNext IteratorGetNextSync IteratorGetNextAsOptional IteratorToStringHandle
IteratorFromStringHandle IteratorFromStringHandleV2 DatasetToSingleElement DatasetCardinality"""
TESTED_ELSEWHERE |= dict.fromkeys(
    [*(f"{name}Dataset" for name in _DATASETS.split()), *_PIPELINES.split()], "graph/test_imported_datasets.py"
)
