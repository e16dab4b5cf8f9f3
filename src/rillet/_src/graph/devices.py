"""Device names, such as `/job:worker/task:1/device:CPU:0`, any part of which may be left out."""

from __future__ import annotations

import functools
import re

_PART = re.compile(
    r"job:(?P<job>[\w-]+)|replica:(?P<replica>\d+)|task:(?P<task>\d+)"
    r"|(?:device:|(?=(?i:[cg]pu)\b))(?P<type>[A-Za-z]\w*)(?::(?:(?P<index>\d+)|\*))?"
)


def device_parts(name: str) -> dict[str, str]:
    """Those of `job`, `replica`, `task`, `type` and `index` that the name gives."""
    parts: dict[str, str] = {}
    for text in filter(None, name.split("/")):
        match = _PART.fullmatch(text)
        if match is None:
            raise ValueError(f"{name!r} is not a device name, such as '/device:CPU:0': {text!r} is not understood.")
        parts |= {key: value for key, value in match.groupdict().items() if value}
    if parts.get("type") in ("cpu", "gpu"):
        parts["type"] = parts["type"].upper()
    return parts


@functools.lru_cache(256)
def merge_devices(outer: str, inner: str) -> str:
    """The canonical name with the parts of both. Where they differ, `inner` wins."""
    parts = device_parts(outer) | device_parts(inner)
    name = "".join(f"/{key}:{parts[key]}" for key in ("job", "replica", "task") if key in parts)
    return f"{name}/device:{parts['type']}:{parts.get('index', '*')}" if "type" in parts else name
