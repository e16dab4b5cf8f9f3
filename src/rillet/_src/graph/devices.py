"""Device names, such as `/job:worker/task:1/device:CPU:0`, any part of which may be left out."""

from __future__ import annotations

import functools
import re
from typing import Any

_KEYS = ("job", "replica", "task", "type", "index")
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
    return _joined(device_parts(outer) | device_parts(inner))


def _joined(parts: dict[str, Any]) -> str:
    name = "".join(f"/{key}:{parts[key]}" for key in ("job", "replica", "task") if key in parts)
    return f"{name}/device:{parts['type']}:{parts.get('index', '*')}" if "type" in parts else name


class DeviceSpec:
    """The parts of a device's name. Those that are `None` are left open."""

    __slots__ = ("_values",)

    def __init__(
        self,
        job: str | None = None,
        replica: int | None = None,
        task: int | None = None,
        device_type: str | None = None,
        device_index: int | None = None,
    ) -> None:
        device_type = device_type.upper() if device_type in ("cpu", "gpu") else device_type
        numbers = [None if number is None else int(number) for number in (replica, task, device_index)]
        self._values: tuple[Any, ...] = (None if job is None else str(job), *numbers[:2], device_type, numbers[2])

    job, replica, task, device_type, device_index = (property(lambda self, i=i: self._values[i]) for i in range(5))  # type: ignore[misc]

    @classmethod
    def from_string(cls, spec: str) -> DeviceSpec:
        parts: dict[str, Any] = device_parts(spec or "")
        return cls(*map(parts.get, _KEYS))

    def parse_from_string(self, spec: str) -> DeviceSpec:
        return self.from_string(spec)

    def to_string(self) -> str:
        return _joined({key: value for key, value in zip(_KEYS, self._values) if value is not None})

    def make_merged_spec(self, dev: DeviceSpec) -> DeviceSpec:
        """The parts of both. Where they differ, `dev` wins."""
        return type(self)(*[mine if theirs is None else theirs for mine, theirs in zip(self._values, dev._values)])

    def replace(self, **kwargs: Any) -> DeviceSpec:
        return type(self)(**dict(zip(("job", "replica", "task", "device_type", "device_index"), self._values)) | kwargs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceSpec) and self.to_string() == other.to_string()

    def __hash__(self) -> int:
        return hash(self.to_string())

    def __repr__(self) -> str:
        return f"DeviceSpec.from_string({self.to_string()!r})"


def name_of(device: Any) -> Any:
    """The name of a `DeviceSpec`, or of a device that has been listed or made. Anything else stays as it is."""
    return device.to_string() if isinstance(device, DeviceSpec) else getattr(device, "name", device)
