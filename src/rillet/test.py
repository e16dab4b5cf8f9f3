"""Help with testing."""

from rillet._src.autodiff.checker import compute_gradient
from rillet._src.runtime.hardware import (
    gpu_device_name,
    is_built_with_cuda,
    is_built_with_gpu_support,
    is_built_with_rocm,
    is_built_with_xla,
    is_gpu_available,
)
from rillet._src.testing.case import TestCase, get_temp_dir, main
