"""Starts everything that needs Ray, in a network namespace of its own that has only loopback."""

import contextlib
import itertools
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import isolation
import pytest

ROOT = Path(__file__).parents[2]

pytestmark = [
    pytest.mark.xdist_group("ray"),
    pytest.mark.skipif(not isolation.is_possible(), reason="Ray runs only inside `unshare --net`, which fails here"),
]


def run(*arguments, folder=ROOT):
    command = isolation.isolated(sys.executable, *arguments)
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize("name", ["on_workers", "training_on_workers"])
def test_on_workers(name):
    run("-m", "pytest", "-q", "--tb=short", "--noconftest", "-p", "no:cacheprovider", f"tests/cluster/{name}.py")


def test_batch_inference():
    assert float(re.search(r"(\S+)% of", run("batch_inference.py", folder=ROOT / "examples"))[1]) > 95


@pytest.mark.skipif(not all(map(shutil.which, ["ip", "nsenter"])), reason="needs `ip` and `nsenter`")
def test_a_node_that_is_cut_off_is_named():
    folders = [str(ROOT / name) for name in ("tests", "benchmarks", "tests/cluster")]
    run("-c", f"import sys; sys.path += {folders}; import cut_off")


@pytest.mark.parametrize("ending", ["error", "kill"])
def test_no_process_outlives_the_program(tmp_path, ending):
    page = re.search(r"```py\n(.*?)```", (ROOT / "docs/cluster.md").read_text(), re.DOTALL)[1]
    (tmp_path / "page.py").write_text(f"{page}    print('ready', flush=True)\n    input()\n")
    command = isolation.isolated(sys.executable, tmp_path / "page.py")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = "".join(itertools.takewhile(lambda line: line != "ready\n", process.stdout))
            assert "task:1" in printed and "22." in printed
            # Holding the namespace open keeps its number from going to another.
            with open(f"/proc/{process.pid}/ns/net") as namespace:
                assert len(members(namespace)) > 4
                process.kill() if ending == "kill" else process.stdin.close()  # `input` then raises.
                end = time.monotonic() + (20 if ending == "kill" else 120)  # Ray's agents alone would take 60.
                while left := members(namespace):
                    assert time.monotonic() < end, left
                    time.sleep(0.1)
        finally:
            process.kill()


def members(namespace):
    """The processes in a network namespace."""
    found, number = [], os.fstat(namespace.fileno()).st_ino
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (path / "ns/net").stat().st_ino == number:
                found.append(path.name)
    return found
