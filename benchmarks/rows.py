"""What a suite is made of."""

import functools
import importlib
import os
from dataclasses import dataclass

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


@dataclass
class Row:
    name: str
    contenders: dict  # From a name to a set-up function, which returns the function to time.
    aim: float = 1.0  # How many times as fast as the fastest peer rillet should be.
    tolerance: float = 2e-4  # Of a result's largest magnitude.


class Unavailable(Exception):
    """This contender cannot do this job."""


def like_tensorflow(setup, xla=False):
    """Contenders for `setup(tf)`. With `xla`, that is `setup(tf, function)`, and TensorFlow runs with XLA too."""

    def contender(module, **options):
        def run():
            tf = importlib.import_module(module)
            return setup(tf, functools.partial(tf.function, **options)) if xla else setup(tf)

        return run

    contenders = {"rillet": contender("rillet"), "tensorflow": contender("tensorflow")}
    return contenders | ({"xla": contender("tensorflow", jit_compile=True)} if xla else {})
