"""Settings of the runtime."""

from rillet._src.runtime.config import (
    functions_run_eagerly,
    get_soft_device_placement,
    run_functions_eagerly,
    set_soft_device_placement,
)
from rillet._src.runtime.config import functions_run_eagerly as experimental_functions_run_eagerly
from rillet._src.runtime.config import run_functions_eagerly as experimental_run_functions_eagerly
from rillet._src.runtime.hardware import (
    LogicalDevice,
    LogicalDeviceConfiguration,
    PhysicalDevice,
    get_logical_device_configuration,
    get_visible_devices,
    list_logical_devices,
    list_physical_devices,
    set_logical_device_configuration,
    set_visible_devices,
)
from rillet.config import experimental, optimizer, threading
