"""Starts everything that needs Ray, in a network namespace of its own that has only loopback."""

import subprocess
import sys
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


def test_on_workers():
    run("-m", "pytest", "--quiet", "--tb=short", "-p", "no:cacheprovider", "tests/cluster/on_workers.py")
