"""Loading and saving SavedModels."""

from rillet._src.files.access import allow_paths
from rillet._src.ops.trackable_resources import Asset
from rillet._src.saving.model_files import contains_saved_model
from rillet._src.saving.names import *
from rillet._src.saving.saved_model import LoadOptions, SaveOptions, load, save
from rillet.saved_model import experimental
