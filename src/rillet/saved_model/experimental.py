"""Resources that SavedModels hold."""

from rillet._src.ops.trackable_resources import TrackableResource
