"""What TensorFlow keeps under `experimental`."""

from rillet._src.data.iterators import Optional
from rillet.experimental import dlpack
