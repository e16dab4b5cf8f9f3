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
from rillet.train import *
