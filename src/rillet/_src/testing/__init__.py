"""`TestCase`, for the test suites of programs that use tensors."""
