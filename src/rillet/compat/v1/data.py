"""Input pipelines, with the iterators that sessions run."""

# mypy: disable-error-code="assignment"
from rillet._src.data.iterators import SessionIterator as _SessionIterator
from rillet._src.data.iterators import make_initializable_iterator, make_one_shot_iterator
from rillet._src.data.transformations import get_output_classes, get_output_shapes, get_output_types
from rillet.data import *

Iterator = _SessionIterator  # type: ignore[misc]
