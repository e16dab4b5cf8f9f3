"""Restoring TensorFlow 1's checkpoints and MetaGraphs."""

from rillet._src.codecs.checkpoints import checkpoint_exists
from rillet._src.codecs.checkpoints import open_checkpoint as NewCheckpointReader
from rillet._src.codecs.protos import SaverDef
from rillet._src.saving.checkpoint_state import (
    generate_checkpoint_state_proto,
    remove_checkpoint,
    update_checkpoint_state,
)
from rillet._src.saving.graph_export import export_meta_graph
from rillet._src.saving.model_files import write_graph
from rillet._src.saving.saver import Saver, import_meta_graph
from rillet._src.summaries.events import summary_iterator
from rillet._src.training.hooks import (
    CheckpointSaverHook,
    LoggingTensorHook,
    NanLossDuringTrainingError,
    NanTensorHook,
    SecondOrStepTimer,
    SessionRunArgs,
    SessionRunContext,
    SessionRunHook,
    SessionRunValues,
    StopAtStepHook,
)
from rillet._src.training.monitored import ChiefSessionCreator, MonitoredSession, MonitoredTrainingSession, Scaffold
from rillet._src.training.optimizer import Optimizer
from rillet._src.training.optimizers import (
    AdadeltaOptimizer,
    AdagradDAOptimizer,
    AdagradOptimizer,
    AdamOptimizer,
    FtrlOptimizer,
    GradientDescentOptimizer,
    MomentumOptimizer,
    ProximalAdagradOptimizer,
    ProximalGradientDescentOptimizer,
    RMSPropOptimizer,
)
from rillet._src.training.schedules import (
    assert_global_step,
    cosine_decay,
    cosine_decay_restarts,
    create_global_step,
    exponential_decay,
    get_global_step,
    get_or_create_global_step,
    global_step,
    inverse_time_decay,
    linear_cosine_decay,
    natural_exp_decay,
    piecewise_constant,
    polynomial_decay,
)
from rillet._src.training.schedules import piecewise_constant as piecewise_constant_decay
from rillet.train import *
