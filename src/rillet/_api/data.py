from rillet._src.data.iterators import OptionalSpec
