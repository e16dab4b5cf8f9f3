"""Loading SavedModels into sessions."""

from rillet._src.saving.model_files import contains_saved_model as maybe_saved_model_directory
from rillet._src.saving.saved_model import load_into_session as load
