"""Checkpoints, and the messages that hold training examples."""

from rillet._src.codecs.protos import (
    BytesList,
    Example,
    Feature,
    FeatureList,
    FeatureLists,
    Features,
    FloatList,
    Int64List,
    SequenceExample,
)
from rillet._src.saving.checkpoint import Checkpoint, CheckpointOptions
from rillet._src.saving.checkpoint_files import (
    get_checkpoint_state,
    latest_checkpoint,
    list_variables,
    load_checkpoint,
    load_variable,
)
from rillet._src.saving.checkpoint_state import CheckpointManager, checkpoints_iterator
from rillet._src.saving.views import CheckpointView, TrackableView
from rillet._src.training.averages import ExponentialMovingAverage
