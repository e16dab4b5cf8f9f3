"""Starts or joins Ray, without the calls to outside hosts that Ray makes by default."""

from __future__ import annotations

import logging
import os
from contextlib import ExitStack
from unittest import mock

from rillet._src.core import extras
from rillet._src.core.errors import UnavailableError

# Ray reads the second as "stay on this machine". Otherwise it trades a loopback address for the one that routes to a
# public DNS server, and listens there.
_LOCAL = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def start_local_ray() -> None:
    """Starts Ray on loopback, for this program alone. It ends with `ray.shutdown`, or with the program."""
    ray = extras.require("ray")
    with ExitStack() as stack:
        for name, value in _LOCAL.items():  # Only these are restored, since Ray sets others that it needs later.
            stack.callback(_set_variable, name, os.environ.get(name))
            _set_variable(name, value)
        stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        # Even with no dashboard and no reporting, this server asks three clouds' metadata services where it runs,
        # and Ray has no option against that.
        stack.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
        ray.init(
            "local",
            num_gpus=0,
            resources={"TPU": 0},  # Where it finds one, Ray asks the cloud about it.
            include_dashboard=False,
            logging_level=logging.ERROR,
            _node_ip_address="127.0.0.1",
        )


def join_ray(address: str) -> None:
    ray = extras.require("ray")
    try:
        ray.init(address, logging_level=logging.ERROR)
    except ConnectionError as error:
        raise UnavailableError.of(f"There is no Ray cluster at {address!r}: {error}") from None
