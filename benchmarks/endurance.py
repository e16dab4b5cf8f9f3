"""Shows whether memory and open files stay flat in a long-lived server. It reads `/proc`, so it needs Linux.

    python benchmarks/endurance.py [--calls 1000000] [--cycles 500]

Each line gives the resident memory, the memory maps and the open files after each fifth of a run.
"""

import argparse
import os
import runpy
import tempfile
from pathlib import Path

import numpy as np

import rillet as tf

INPUTS = [np.random.default_rng(rows).normal(size=(rows, 16)).astype("float32") for rows in range(1, 40)]
Model = runpy.run_path(str(Path(__file__).parents[1] / "tests/served_model.py"))["Model"]


def usage():
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    maps = Path("/proc/self/maps").read_text().count("\n")
    return f"{resident / 1e6:.1f} MB/{maps}/{len(os.listdir('/proc/self/fd'))}"


def watch(title, count, step):
    readings = []
    for number in range(1, count + 1):
        step(INPUTS[number % len(INPUTS)])
        if number % (count // 5) == 0:
            readings.append(usage())
    print(f"{count:9,} {title:28}", *readings, sep="  ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--cycles", type=int, default=500)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        model = Model()
        tf.saved_model.save(model, small)
        model.ballast = tf.Variable(tf.ones([16 << 20]))
        tf.saved_model.save(model, large)
        model = tf.saved_model.load(small)
        watch("calls of one stage", args.calls, model.dense)
        watch("calls with host ops", args.calls // 5, model.staged)
        watch("eager ops", args.calls // 5, lambda x, w=model.w: tf.tanh(x @ w))
        del model
        watch("loads", args.cycles, lambda x: tf.saved_model.load(small).staged(x))
        watch("traces of new code", args.cycles, lambda x: tf.function(lambda x: x + np.random.rand())(x))
        watch("loads of 64 MB", args.cycles // 5, lambda x: tf.saved_model.load(large).dense(x))


if __name__ == "__main__":
    main()
