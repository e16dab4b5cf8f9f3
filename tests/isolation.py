"""Runs a command in a network namespace that has only loopback, so that Ray can reach nothing else.

python tests/isolation.py pytest tests/cluster/on_workers.py
"""

import fcntl
import functools
import os
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

_UNSHARE = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
_SET_FLAGS, _UP = 0x8914, 1
SOURCE = str(Path(__file__).resolve().parents[1] / "src")


@functools.cache
def is_possible():
    return bool(shutil.which("unshare")) and not subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode


def is_isolated():
    """Whether this process has no route to anywhere else."""
    return len(Path("/proc/net/route").read_text().splitlines()) <= 1 and os.environ.get("RILLET_ISOLATED") == "1"


def isolated(*command):
    return [*_UNSHARE, sys.executable, __file__, "--inside", *map(str, command)]


if __name__ == "__main__":
    if sys.argv[1] != "--inside":
        os.execvp("unshare", isolated(*sys.argv[1:]))
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    # Ray would otherwise send even its loopback traffic to a proxy, or join a cluster that the shell names.
    kept = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy") and k != "RAY_ADDRESS"}
    own = {"RILLET_ISOLATED": "1", "RAY_USAGE_STATS_ENABLED": "0", "PYTHONPATH": SOURCE}
    os.execvpe(sys.argv[2], sys.argv[2:], kept | own)
