"""What has no peer to compare with: memory, growth of compile time, and calls beside other work."""

import functools
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from run import seconds_per_call
from suites import programs, startup

import rillet as tf
from rillet._src.compiler import cache

PEAK = "\nprint([line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')][0])"


def peak_memory():
    for name in "basic-pitch", "dtln":
        peaks = []
        with tempfile.TemporaryDirectory() as folder:
            for module in "rillet", "rillet", "tensorflow":
                script = startup.FIRST_RESULT.format(module=module, session=module == "tensorflow") + PEAK
                command, environment = [sys.executable, "-c", script, startup.MODELS / name], {"RILLET_CACHE": folder}
                peaks.append(
                    int(subprocess.run(command, env=os.environ | environment, capture_output=True).stdout) // 1024
                )
        print(f"{name}, peak memory: {peaks[0]} MB with an empty cache, {peaks[1]} MB warm, TensorFlow {peaks[2]} MB")


def import_time():
    script = "import numpy, time; start = time.perf_counter(); import rillet; print(time.perf_counter() - start)"
    times = [float(subprocess.run([sys.executable, "-c", script], capture_output=True).stdout) for _ in range(9)]
    print(f"import rillet, after import numpy: {np.median(times) * 1e3:.1f} ms")


def arithmetic_peak():
    """A product whose operands stay in cache."""
    a, b = tf.ones((1536, 512)), tf.Variable(tf.ones((512, 256)))
    product = tf.function(lambda a: a @ b, [tf.TensorSpec(a.shape)])
    product(a)
    print(f"arithmetic peak: {2 * 1536 * 512 * 256 / seconds_per_call(lambda: product(a), 1) / 1e9:.0f} GFLOP/s")


def compile_time():
    """Ten nodes a layer, each layer with weights of its own."""
    for nodes in 500, 5000, 50000:
        weights = np.random.default_rng(nodes).standard_normal((nodes // 10, 17, 16), np.float32) / 4

        def network(x):
            for layer in weights:  # noqa: B023
                y = tf.tanh(x @ layer[1:] + layer[0])
                x = (x + y) * 0.5 - tf.reduce_mean(y)
            return x

        function = tf.function(network).get_concrete_function(tf.TensorSpec([None, 16]))
        start = time.perf_counter()
        with cache.turned_off():
            function(tf.ones((4, 16)))
        seconds, count = time.perf_counter() - start, len(function.graph.nodes)
        print(f"{count} nodes: compiled in {seconds:.2f} s, {seconds / count * 1e6:.0f} us a node")


def saving_time():
    """Of a function with one variable for each layer."""
    for count in 30, 300, 3000:
        model = tf.Module()
        model.weights = weights = [tf.Variable(tf.eye(4)) for _ in range(count)]
        model.call = tf.function(lambda x, w=weights: functools.reduce(tf.matmul, w, x), [tf.TensorSpec([1, 4])])
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            tf.saved_model.save(model, folder)
            saved = time.perf_counter()
            tf.saved_model.load(folder)
        print(f"{count} variables: saved in {saved - start:.3f} s, loaded in {time.perf_counter() - saved:.3f} s")


def beside_other_work():
    rows = [row for row in programs.ROWS if any(word in row.name for word in ("wide MLP", "CNN", "layer norm"))]
    functions = [row.contenders["rillet"]() for row in rows]
    quiet = [function() is None or seconds_per_call(function, 1) for function in functions]
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        for row, function, alone in zip(rows, functions, quiet):
            print(f"{row.name}, beside two busy processes: {seconds_per_call(function, 2) / alone:.1f}x its quiet time")
    finally:
        for process in others:
            process.kill()
    time.sleep(0.1)
    before = time.process_time()
    time.sleep(1)
    print(f"idle for a second: {(time.process_time() - before) * 1e3:.1f} ms of CPU")


def two_callers():
    """On a model whose kernels are too small to share."""
    call = programs.long_loop(programs.tensorflow_library(tf, tf.function))
    call()
    times = []
    for threads in 1, 2:
        with ThreadPoolExecutor(threads) as pool:
            start = time.perf_counter()
            list(pool.map(lambda count: [call() for _ in range(count)], [8000 // threads] * threads))
            times.append(time.perf_counter() - start)
    print(f"two threads calling one function: {times[0] / times[1]:.2f}x the calls of one")


if __name__ == "__main__":
    for measurement in (
        import_time,
        arithmetic_peak,
        peak_memory,
        compile_time,
        saving_time,
        beside_other_work,
        two_callers,
    ):
        if sys.argv[1:] in ([], [measurement.__name__]):
            measurement()
