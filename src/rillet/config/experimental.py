"""Settings that TensorFlow keeps under `experimental`."""

from rillet._src.runtime.config import (
    enable_op_determinism,
    enable_tensor_float_32_execution,
    tensor_float_32_execution_enabled,
)
from rillet._src.runtime.executors import get_synchronous_execution, set_synchronous_execution
from rillet._src.runtime.hardware import LogicalDeviceConfiguration as VirtualDeviceConfiguration
from rillet._src.runtime.hardware import (
    get_device_details,
    get_memory_growth,
    get_visible_devices,
    list_logical_devices,
    list_physical_devices,
    set_memory_growth,
    set_visible_devices,
)
from rillet._src.runtime.hardware import get_logical_device_configuration as get_virtual_device_configuration
from rillet._src.runtime.hardware import set_logical_device_configuration as set_virtual_device_configuration
from rillet._src.runtime.placement import get_device_policy, set_device_policy
