"""The programs behind `suites/cluster.py`. Each takes a step for every line that it reads, and prints its result.

Run them only through `tests/isolation.py`, as that suite does. `costs` prints the figures in docs/cluster.md.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import time

import numpy as np

SIZES = {"heavy": (8192, 256, 8), "light": (8, 4, 2), "wide": (2, 1024, 4)}  # Rows, width and layers.
HEAD, OTHER = "10.77.0.1", "10.77.0.2"


def trainer(tf, strategy, size):
    rows, width, layers = SIZES[size]
    random = np.random.default_rng(0)
    with strategy.scope():
        weights = [tf.Variable(random.normal(0, width**-0.5, (width, width)).astype("float32")) for _ in range(layers)]
    data = np.split(random.normal(size=(rows, width)).astype("float32"), strategy.num_replicas_in_sync)
    batch = strategy.experimental_distribute_values_from_function(
        lambda at: tf.constant(data[at.replica_id_in_sync_group])
    )
    batch = strategy.run(tf.identity, (batch,))  # Now each share is where its replica is.

    def replica_step(x):
        with tf.GradientTape() as tape:
            for weight in weights:
                x = tf.tanh(x @ weight)
            loss = tf.reduce_sum(x * x) / (rows * width)
        gradients = tf.distribute.get_replica_context().all_reduce("SUM", tape.gradient(loss, weights))
        for weight, gradient in zip(weights, gradients):
            weight.assign_sub(0.01 * gradient)
        return loss

    step = tf.function(lambda: strategy.reduce("SUM", strategy.run(replica_step, (batch,)), None))
    return lambda: float(step())


def serve(step):
    for _ in sys.stdin:
        print("result", step(), flush=True)


def on_rillet(size, workers="2", address=None, nodes=None):
    import rillet as tf
    from rillet import runtime

    with runtime.connect_to_cluster(address, nodes or int(workers), threads=1):
        serve(trainer(tf, tf.distribute.MultiWorkerMirroredStrategy(), size))


@contextlib.contextmanager
def child(*arguments, prefix=()):
    """Another of these programs, which ends with its input."""
    command = [*prefix, sys.executable, __file__, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


def on_tensorflow(size, task="0"):
    cluster = {"worker": ["127.0.0.1:2222", "127.0.0.1:2223"]}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": int(task)}})
    with child("on_tensorflow", size, "1") if task == "0" else contextlib.nullcontext() as other:
        import tensorflow as tf

        tf.config.threading.set_intra_op_parallelism_threads(1)
        step = trainer(tf, tf.distribute.MultiWorkerMirroredStrategy(), size)
        if other is None:
            while True:  # It waits for the first in each collective.
                step()
        try:
            serve(step)
        finally:
            other.kill()
            os._exit(0)  # Its shutdown would wait for the other.


def ray_node(address, head=None):
    """What `ray start` does, less its calls to outside hosts."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    from rillet._src.cluster.starting import keeping_quiet, reap_agents

    print("started", flush=True)
    sys.stdin.readline()  # Until its network is there.
    options = {"num_cpus": 1, "num_gpus": 0, "resources": {"TPU": 0}, "include_dashboard": False}
    with keeping_quiet():
        node = Node(RayParams(node_ip_address=address, gcs_address=head, **options), head=not head)
    reap_agents(node)
    print("address", node.gcs_address, flush=True)
    sys.stdin.read()


def ip(*commands, prefix=()):
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


@contextlib.contextmanager
def two_nodes():
    """The address of two Ray nodes, each in its own network namespace, with the virtual cable `near` between them."""

    def joined(node):
        print(file=node.stdin, flush=True)
        return next(line.split()[1] for line in node.stdout if line.startswith("address"))

    from rillet._src.cluster.starting import keeping_quiet

    ip("link add near type veth peer name far", f"address add {HEAD}/24 dev near", "link set near up")
    with keeping_quiet(), child("ray_node", HEAD) as head:
        address = joined(head)
        with child("ray_node", OTHER, address, prefix=["unshare", "--net"]) as other:
            other.stdout.readline()
            ip(f"link set far netns {other.pid}")
            inside = ["nsenter", "--net", "--target", str(other.pid)]
            ip("link set lo up", f"address add {OTHER}/24 dev far", "link set far up", prefix=inside)
            joined(other)
            yield address


def in_namespaces(size):
    with two_nodes() as address:
        on_rillet(size, address=address, nodes=[HEAD, OTHER])


def costs():
    import rillet as tf
    from rillet import runtime

    def measured(step, count=1000):
        for _ in range(count // 4):  # Ray's threads and shared memory are slow when first used.
            step()
        start, times = time.process_time(), []
        for _ in range(count):
            before = time.perf_counter()
            step()
            times.append(time.perf_counter() - before)
        return statistics.median(times), (time.process_time() - start) / len(times)

    with runtime.connect_to_cluster(workers=2, threads=1) as cluster:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        message = measured(lambda: cluster.devices[0].peer.ask("drop", []))[0]
        light, driver = measured(trainer(tf, strategy, "light"))
        per_byte = (measured(trainer(tf, strategy, "wide"), 100)[0] - light) / (4 * 1024**2 * 4)
    driver /= 2
    print(f"| Measured on two workers | |\n|---|---|\n| A step that computes nothing | {light * 1e3:.1f} ms |")
    print(f"| `d`: the driver's CPU time for each worker and step | {driver * 1e3:.2f} ms |")
    print(f"| `m`: a message and its answer | {message * 1e3:.2f} ms |")
    print(f"| `b`: a step's time for each MB of gradients | {per_byte * 1e9:.1f} ms |\n")
    print("| Workers | Estimated overhead of a step | Shortest step that is 80% efficient |\n|---|---|---|")
    for count in 8, 64, 512:
        overhead = count * driver + 2 * (count - 1) * (message + per_byte * 10e6 / count)
        print(f"| {count} | {overhead * 1e3:.0f} ms | {4 * overhead:.2f} s |")


if __name__ == "__main__":
    assert os.environ.get("RILLET_ISOLATED") == "1", "Run this with tests/isolation.py."
    globals()[sys.argv[1]](*sys.argv[2:])
