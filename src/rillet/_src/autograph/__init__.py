"""Python control flow on tensors: rewrites user functions so that their branches and loops can join a graph."""
