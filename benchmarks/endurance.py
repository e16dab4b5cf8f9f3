"""Shows whether memory and open files stay flat in a long-lived server. It reads `/proc`, so it needs Linux.

    python benchmarks/endurance.py [--calls 1000000] [--cycles 500]

Each line gives the resident memory, the memory maps and the open files after each fifth of a run.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

import rillet as tf

ROWS = [tf.TensorSpec([None, 16])]
INPUTS = [np.random.default_rng(rows).normal(size=(rows, 16)).astype("float32") for rows in range(1, 40)]


class Model(tf.Module):
    def __init__(self, megabytes=0):
        self.w = tf.Variable(tf.eye(16))
        self.ballast = tf.Variable(tf.ones([megabytes << 18]))
        self.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["0"], [2.0]), 0.5)

    @tf.function(input_signature=ROWS)
    def dense(self, x):
        return tf.tanh(x @ self.w)

    @tf.function(input_signature=ROWS)
    def staged(self, x):
        kept = tf.boolean_mask(self.dense(x), x[:, 0] > -1)
        return kept * self.table.lookup(tf.strings.as_string(tf.argmax(kept, 1)))[:, None]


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
        tf.saved_model.save(Model(), small)
        tf.saved_model.save(Model(64), large)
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
