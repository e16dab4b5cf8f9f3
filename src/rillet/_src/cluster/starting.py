"""Starts or joins Ray, without the calls to outside hosts that Ray makes by default."""

from __future__ import annotations

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rillet._src.core import extras
from rillet._src.core.errors import UnavailableError

_MAY_LEAVE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # In spite of its name, it counts on Linux too.


@contextmanager
def keeping_quiet() -> Iterator[None]:
    """The Ray processes that start in this block report nothing, and ask no outside host where they are."""
    from unittest import mock

    extras.require("ray")
    old = os.environ.get(_MAY_LEAVE)
    # Ray otherwise trades a loopback address for the one that routes to a public DNS server, and listens there.
    os.environ.update({"RAY_USAGE_STATS_ENABLED": "0", _MAY_LEAVE: "0"})
    try:
        with (
            mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
            # Even with no dashboard and no reporting, this server calls three clouds' metadata services, and Ray
            # has no option against that.
            mock.patch("ray._private.node.Node.start_api_server"),
        ):
            yield
    finally:
        del os.environ[_MAY_LEAVE]
        os.environ.update({} if old is None else {_MAY_LEAVE: old})


def start_local_ray() -> None:
    """Starts Ray on loopback, for this program alone. It ends with `ray.shutdown`, or with the program."""
    with keeping_quiet():
        extras.require("ray").init(
            "local",
            num_gpus=0,
            resources={"TPU": 0},  # Where it finds one, Ray asks the cloud about it.
            include_dashboard=False,
            logging_level=logging.ERROR,
            _node_ip_address="127.0.0.1",
        )
    reap_agents(extras.require("ray")._private.worker.global_worker.node)


def reap_agents(node: Any) -> None:
    """Linux kills a Ray node with the program that started it, but its agents then try for a minute to report that."""
    with suppress(AttributeError, OSError):  # Only Linux has the means, and needs them.
        _reap_children(node.all_processes["raylet"][0].process.pid)


def _reap_children(parent: int) -> None:
    children = [
        int(pid) for path in Path(f"/proc/{parent}/task").glob("*/children") for pid in path.read_text().split()
    ]
    opened = [os.pidfd_open(parent)]
    try:
        for pid in children:
            with suppress(ProcessLookupError):
                opened.append(os.pidfd_open(pid))
        command = [sys.executable, "-IS", str(Path(__file__).with_name("reaper.py")), *map(str, opened)]
        quiet = subprocess.DEVNULL
        reaper = subprocess.Popen(command, stdin=quiet, stdout=quiet, pass_fds=opened, start_new_session=True)
    finally:
        for descriptor in opened:
            os.close(descriptor)
    threading.Thread(target=reaper.wait, name="rillet-reaper", daemon=True).start()


def join_ray(address: str) -> None:
    ray = extras.require("ray")
    try:
        ray.init(address, logging_level=logging.ERROR)
    except ConnectionError as error:
        raise UnavailableError.of(f"There is no Ray cluster at {address!r}: {error}") from None
