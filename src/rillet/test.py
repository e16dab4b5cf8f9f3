"""Help with testing."""

from rillet._src.autodiff.checker import compute_gradient
