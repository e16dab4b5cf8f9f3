"""CSV files, the groups of options, and older spellings of the methods of `Dataset`."""

from rillet._src.data.iterators import Optional
from rillet._src.data.options import (
    AutoShardPolicy,
    AutotuneAlgorithm,
    AutotuneOptions,
    DistributeOptions,
    ExternalStatePolicy,
    OptimizationOptions,
    ThreadingOptions,
)
from rillet._src.data.readers import CsvDataset, make_csv_dataset
from rillet._src.data.stream import AUTOTUNE
from rillet._src.data.stream import INFINITE as INFINITE_CARDINALITY
from rillet._src.data.stream import UNKNOWN as UNKNOWN_CARDINALITY
from rillet._src.data.transformations import (
    Counter,
    RandomDataset,
    assert_cardinality,
    bucket_by_sequence_length,
    cardinality,
    choose_from_datasets,
    dense_to_ragged_batch,
    enumerate_dataset,
    get_next_as_optional,
    get_single_element,
    get_structure,
    group_by_window,
    ignore_errors,
    load,
    map_and_batch,
    rejection_resample,
    sample_from_datasets,
    save,
    scan,
    shuffle_and_repeat,
    take_while,
    unbatch,
    unique,
)
