from rillet._src.data.iterators import OptionalSpec
from rillet._src.data.structure import NoneTensorSpec
