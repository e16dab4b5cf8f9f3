"""The runtime layer, which TensorFlow keeps behind its C API."""

from rillet._src.autodiff.forward import Accumulator
from rillet._src.cluster.connection import Cluster, connect_to_cluster
from rillet._src.cluster.starting import start_local_ray
from rillet._src.core.foreign import wrap_memory
from rillet._src.files.interface import FileStatistics, Filesystem
from rillet._src.files.options import FilesystemOption, OptionType
from rillet._src.files.schemes import get_filesystem, register_filesystem
from rillet._src.ops.collectives import (
    Communicator,
    all_gather,
    all_reduce,
    broadcast,
    communicating,
    group_size,
    member_id,
)
from rillet._src.runtime.contexts import Context, ImmediateContext, Operation, TracingContext, run_model
from rillet._src.runtime.devices import Device, DeviceTensor, find_device, register_device, unregister_device
from rillet._src.runtime.engines import tracing_engine
from rillet._src.runtime.executors import CancellationManager, Executor, current_executor, set_executor
from rillet._src.runtime.gradients import (
    ForwardOperation,
    GradientRegistry,
    Tape,
    check_gradients,
    enable_quantized_dtypes_training,
    numerical_gradient,
)
from rillet._src.runtime.packed import pack_variables
from rillet._src.runtime.parallel import ParallelDevice
from rillet._src.runtime.passes import function_from_graph, register_graph_pass, rewrite, unregister_graph_pass
from rillet._src.runtime.placement import copy_to_device
