"""Takes down the link to a worker's node. `test_cluster.py` runs it where there is no network but its own."""

import time

import isolation
import pytest
from cluster_programs import HEAD, OTHER, ip, trainer, two_nodes

import rillet as tf
from rillet import runtime

assert isolation.is_isolated(), "Run this with tests/isolation.py."

with two_nodes() as address, runtime.connect_to_cluster(address, [HEAD, OTHER], timeout=300, silence=4) as cluster:
    step = trainer(tf, tf.distribute.MultiWorkerMirroredStrategy(), "light")
    first = step()
    ip("link set near down")
    try:
        started = time.monotonic()
        with pytest.raises(tf.errors.UnavailableError, match="task:1 has") as caught:
            step()
        print(f"After {time.monotonic() - started:.1f} s: {caught.value}")
        cluster.update([HEAD, HEAD])
        assert trainer(tf, tf.distribute.MultiWorkerMirroredStrategy(), "light")() == first
    finally:
        ip("link set near up")
