"""Loading SavedModels into sessions, and saving sessions as SavedModels."""

from rillet._src.ops.trackable_resources import Asset
from rillet._src.saving import names as constants
from rillet._src.saving import names as signature_constants
from rillet._src.saving import names as tag_constants
from rillet._src.saving.builder import Builder, simple_save
from rillet._src.saving.model_files import contains_saved_model
from rillet._src.saving.names import *
from rillet._src.saving.saved_model import SaveOptions, save
from rillet._src.saving.saved_model import load as load_v2
from rillet.compat.v1.saved_model import builder, loader, main_op, signature_def_utils, utils
from rillet.compat.v1.saved_model.loader import load, maybe_saved_model_directory
from rillet.compat.v1.saved_model.signature_def_utils import *
from rillet.compat.v1.saved_model.utils import *
from rillet.saved_model import experimental
