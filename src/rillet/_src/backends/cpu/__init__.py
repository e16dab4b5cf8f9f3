"""Vector code for the host CPU, and the threads that run it."""
