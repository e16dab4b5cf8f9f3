"""Making a SavedModel of a session."""

from rillet._src.saving.builder import Builder as SavedModelBuilder
