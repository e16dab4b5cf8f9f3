"""Machine code for the compiler's kernels."""
