"""Data-parallel training steps on single-threaded workers. Each contender runs where it can reach no outside host."""

import shutil
import subprocess
import sys
import weakref
from pathlib import Path

from rows import Row, Unavailable

ROOT = Path(__file__).parents[2]


def program(*arguments):
    def setup():
        if not all(map(shutil.which, ["unshare", "nsenter", "ip"])):
            raise Unavailable("This needs Linux's network namespaces.")
        scripts = ROOT / "tests/isolation.py", sys.executable, ROOT / "benchmarks/cluster_programs.py"
        command = [sys.executable, *scripts, *arguments]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

        def step():
            print(file=process.stdin, flush=True)
            return next(float(line.split()[1]) for line in process.stdout if line.startswith("result"))

        weakref.finalize(step, process.communicate)
        return step

    return setup


def rillet(size, workers="2"):
    return program("on_rillet", size, workers)


ROWS = [
    Row(
        "heavy step, two workers against one", {"rillet": rillet("heavy"), "one worker": rillet("heavy", "1")}, aim=1.7
    ),
    Row(
        "heavy step, nodes in two network namespaces",
        {"rillet": program("in_namespaces", "heavy"), "one worker": rillet("heavy", "1")},
        aim=1.7,
    ),
    Row(
        "overhead of a step on two workers",
        {"rillet": rillet("light"), "tensorflow": program("on_tensorflow", "light")},
    ),
]
