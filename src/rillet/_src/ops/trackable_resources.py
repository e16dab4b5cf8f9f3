"""What a SavedModel holds beside variables: files, and resources that are made anew each time it is loaded."""

from __future__ import annotations

import os
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.context import runtime, using
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.lifting import init_scope
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.core.trackable import Trackable


class Asset(Trackable):
    """A file that belongs to a model. As a tensor, it is the file's path."""

    def __init__(self, path: Any) -> None:
        with using(runtime()):
            given: Any = convert_to_tensor(os.fspath(path) if isinstance(path, os.PathLike) else path, dtypes.string)
        self.asset_path = EagerTensor(given.array, dtypes.string)
        vars(self.asset_path)["_is_asset"] = True  # Traces capture it, since it changes when the model moves.

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Tensor:
        return self.asset_path

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self.asset_path)["_is_asset"] = True


class TrackableResource(Trackable):
    """A resource. A subclass gives `_create_resource`, which returns a handle, and may give `_initialize`."""

    _resource_handle: Any = None

    def __init__(self, device: str = "") -> None:
        self._resource_device = device

    def _create_resource(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define `_create_resource`.")

    def _initialize(self) -> Any:
        """Fills the resource."""

    def _destroy_resource(self) -> None:
        """A resource goes with its last handle."""

    @property
    def resource_handle(self) -> Tensor:
        if self._resource_handle is None:
            with init_scope():
                self._resource_handle = self._create_resource()
        return self._resource_handle
