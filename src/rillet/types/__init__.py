"""Types for annotations and `isinstance`."""

from rillet.types import experimental
