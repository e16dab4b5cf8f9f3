"""Objects that name their children, which makes the graph that checkpoints and SavedModels store."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


class Trackable:
    """An object with named children that are saved with it."""

    _is_function = False  # Functions belong in a SavedModel, but not in a checkpoint.

    def _track_trackable(self, trackable: Any, name: str, overwrite: bool = False) -> Any:
        if not isinstance(trackable, Trackable):
            raise TypeError(f"Only a Trackable can be tracked, but {name!r} is a {type(trackable).__name__}.")
        tracked = vars(self).setdefault("_self_tracked", {})
        if tracked.get(name, trackable) is not trackable and not overwrite:
            raise ValueError(f"Another object is already tracked as {name!r}. Pass `overwrite=True` to replace it.")
        tracked[name] = trackable
        return trackable

    def _named_parts(self) -> Mapping[str, Any]:
        """The values that are children if they hold anything trackable."""
        return {}

    def _trackable_children(self, save_type: Any = "checkpoint", **kwargs: Any) -> dict[str, Trackable]:
        found = {name: as_trackable(value) for name, value in self._named_parts().items()}
        found.update(vars(self).get("_self_tracked", {}))
        functions = getattr(save_type, "value", save_type) == "savedmodel"
        return {
            name: child for name, child in found.items() if child is not None and (functions or not child._is_function)
        }


class AutoTrackable(Trackable):
    """Its children are its attributes, and the traced methods of its class."""

    def _named_parts(self) -> Mapping[str, Any]:
        members = [item for cls in type(self).__mro__ for item in vars(cls).items()]
        methods = {name: getattr(self, name) for name, member in members if isinstance(member, Trackable)}
        return methods | {name: value for name, value in vars(self).items() if not name.startswith("_self_")}


class ListWrapper(list[Any], Trackable):
    """A list whose children are named by position."""

    def _named_parts(self) -> Mapping[str, Any]:
        return {str(position): item for position, item in enumerate(self)}


class DictWrapper(dict[Any, Any], Trackable):
    """A dict whose children are named by key."""

    def _named_parts(self) -> Mapping[str, Any]:
        return {key: item for key, item in self.items() if isinstance(key, str)}


def as_trackable(value: Any) -> Trackable | None:
    """`value` as a node of the object graph, or `None` if there is nothing in it to save."""
    if isinstance(value, Trackable):
        return value
    if not isinstance(value, list | tuple | dict):
        return None
    items = value.values() if isinstance(value, dict) else value
    if all(as_trackable(item) is None for item in items):
        return None
    return DictWrapper(value) if isinstance(value, dict) else ListWrapper(value)
