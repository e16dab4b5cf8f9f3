"""Input pipelines."""

from rillet._src.data.dataset import Dataset, DatasetSpec
from rillet._src.data.iterators import Iterator, IteratorSpec, NumpyIterator
from rillet._src.data.options import Options, ThreadingOptions
from rillet._src.data.readers import FixedLengthRecordDataset, TextLineDataset, TFRecordDataset
from rillet._src.data.stream import AUTOTUNE
from rillet._src.data.stream import INFINITE as INFINITE_CARDINALITY
from rillet._src.data.stream import UNKNOWN as UNKNOWN_CARDINALITY
from rillet.data import experimental
