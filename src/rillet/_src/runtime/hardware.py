"""The devices that a program can list and configure."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from rillet._src.core import settings


class PhysicalDevice(NamedTuple):
    """A processor that the host has."""

    name: str
    device_type: str


class LogicalDevice(NamedTuple):
    """A device that `device` can name."""

    name: str
    device_type: str


class LogicalDeviceConfiguration(NamedTuple):
    """One of the logical devices that a physical one is split into. The fields are for GPUs."""

    memory_limit: float | None = None
    experimental_priority: int | None = None
    experimental_device_ordinal: int | None = None


_CPU = PhysicalDevice("/physical_device:CPU:0", "CPU")


def _of_type(devices: Iterable[Any], device_type: str | None) -> list[Any]:
    return [device for device in devices if device_type in (None, device.device_type)]


def _check_known(device: Any) -> None:
    if device not in list_physical_devices():
        raise ValueError(f"There is no device {device!r}. The devices are {list_physical_devices()}.")


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    return _of_type([_CPU], device_type)


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    names = [f"/device:CPU:{index}" for index in range(settings.logical_cpus or 1)]
    if settings.has_workers:
        from rillet._src.runtime.devices import all_devices

        names += [device.name for device in all_devices() if device.is_remote]
    return _of_type([LogicalDevice(name, "CPU") for name in names], device_type)


def set_logical_device_configuration(
    device: PhysicalDevice, logical_devices: Iterable[LogicalDeviceConfiguration]
) -> None:
    """Splits the CPU into one logical device for each configuration. It may change at any time."""
    _check_known(device)
    configurations = list(logical_devices)
    if not configurations or any(each != LogicalDeviceConfiguration() for each in configurations):
        raise ValueError(f"A CPU takes one or more configurations with no field set, but got {configurations}.")
    settings.logical_cpus = len(configurations)


def get_logical_device_configuration(device: PhysicalDevice) -> list[LogicalDeviceConfiguration] | None:
    _check_known(device)
    return [LogicalDeviceConfiguration()] * settings.logical_cpus or None


def get_visible_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    return list_physical_devices(device_type)


def set_visible_devices(devices: Any, device_type: str | None = None) -> None:
    """Hides the devices of `device_type` that are not among `devices`. The CPU stays visible."""
    for device in [devices] if isinstance(devices, PhysicalDevice) else devices:
        _check_known(device)


def get_device_details(device: PhysicalDevice) -> dict[str, Any]:
    """What is known of a GPU. For a CPU, nothing."""
    _check_known(device)
    return {}


def get_memory_growth(device: PhysicalDevice) -> None:
    """`None`, since that is a setting of GPUs."""
    _check_known(device)


def set_memory_growth(device: PhysicalDevice, enable: bool) -> None:
    _check_known(device)
    raise ValueError(f"Memory growth is a setting of GPUs, but the device is {device.name}.")


def gpu_device_name() -> str:
    """The name of the first GPU, or "" if there is none."""
    return next((device.name for device in list_logical_devices("GPU")), "")


def is_gpu_available(cuda_only: bool = False, min_cuda_compute_capability: Any = None) -> bool:
    return bool(gpu_device_name())


def get_build_info() -> dict[str, Any]:
    """The accelerator libraries that are built in: none, since the package is plain Python."""
    return {"is_cuda_build": False, "is_rocm_build": False, "is_tensorrt_build": False}


def is_built_with_cuda() -> bool:
    return get_build_info()["is_cuda_build"]


def is_built_with_rocm() -> bool:
    return get_build_info()["is_rocm_build"]


def is_built_with_gpu_support() -> bool:
    return is_built_with_cuda() or is_built_with_rocm()


def is_built_with_xla() -> bool:
    """False: functions are compiled, but not by XLA."""
    return False
