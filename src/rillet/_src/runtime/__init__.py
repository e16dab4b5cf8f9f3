"""The eager context, executables, functions and sessions."""
