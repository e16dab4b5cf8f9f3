"""What a SavedModel runs when it has been loaded."""

from rillet._src.saving.builder import main_op
