"""Strategies, which run one computation on several replicas."""

from rillet._src.distribute.inputs import DistributedDataset, DistributedIterator
from rillet._src.distribute.mirrored import MirroredStrategy, OneDeviceStrategy
from rillet._src.distribute.multi_worker import MultiWorkerMirroredStrategy
from rillet._src.distribute.setups import CrossDeviceOps, HierarchicalCopyAllReduce, NcclAllReduce, ReductionToOneDevice
from rillet._src.distribute.strategy import (
    ReplicaContext,
    Strategy,
    StrategyExtended,
    TPUStrategy,
    get_replica_context,
    get_strategy,
    has_strategy,
    in_cross_replica_context,
)
from rillet._src.distribute.values import (
    DistributedValues,
    InputContext,
    ReduceOp,
)
from rillet.distribute import cluster_resolver, experimental
