"""Loading SavedModels into sessions."""

from rillet._src.saving import names as constants
from rillet._src.saving import names as signature_constants
from rillet._src.saving import names as tag_constants
from rillet._src.saving.model_files import contains_saved_model
from rillet._src.saving.names import *
from rillet._src.saving.objects import Asset
from rillet._src.saving.saved_model import load as load_v2
from rillet.compat.v1.saved_model import loader
from rillet.compat.v1.saved_model.loader import load, maybe_saved_model_directory
