"""Objects that name their children, which makes the graph that checkpoints and SavedModels store.

Lists, dicts and tuples in attributes stay what they are. The graph holds snapshots of them, made as it is walked.
An object with state of its own has `_serialize_to_tensors()`, which gives tensors by name, and
`_restore_from_tensors(tensors)`. An optimizer has `get_slot_names()` and `get_slot(variable, name)`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from rillet._src.core.waiting import WAITING, StandIn


def _is_bookkeeping(name: str) -> bool:
    """Not every name that starts with `_self_` is: transformers have a `_self_attention_layer`."""
    return name.startswith("_rillet_") or name == "_self_tracked"


class Trackable:
    """An object with named children that are saved with it."""

    _is_function = False  # Functions belong in a SavedModel, but not in a checkpoint.
    _object_identifier = "_generic_user_object"

    def __dir__(self) -> list[str]:
        """Without our bookkeeping. Keras looks for layers in each attribute, and names their weights after it."""
        return [name for name in super().__dir__() if not _is_bookkeeping(name)]

    def _track_trackable(self, trackable: Any, name: str, overwrite: bool = False) -> Any:
        if not isinstance(trackable, Trackable):
            raise TypeError(f"Only a Trackable can be tracked, but {name!r} is a {type(trackable).__name__}.")
        tracked = vars(self).setdefault("_self_tracked", {})
        if tracked.get(name, trackable) is not trackable and not overwrite:
            raise ValueError(f"Another object is already tracked as {name!r}. Pass `overwrite=True` to replace it.")
        tracked[name] = trackable
        self._resume_restores(name)
        return trackable

    def _resume_restores(self, name: str | None = None) -> None:
        """Gives a new child the values that wait for it. An optimizer calls this when it has made a slot."""
        if WAITING in self.__dict__:
            self.__dict__[WAITING].resume(name)

    def _maybe_initialize_trackable(self) -> None:
        """Nothing needs setting up, but subclasses written for TensorFlow call this."""

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> Trackable | None:
        return self._trackable_children().get(name)

    def _named_parts(self) -> Mapping[str, Any]:
        """The values that are children if they are trackable."""
        return {}

    def _former_parts(self) -> Mapping[str, Trackable]:
        """Children that only older checkpoints have. Each hands its values to the objects in its `_successors`."""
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

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        attributes = self.__dict__
        if not attributes.get("_self_setattr_tracking", True) and isinstance(value, list | dict):
            # `None` stands for later values too: Keras replaces these lists, with their items in other places.
            attributes["_rillet_untracked"] = attributes.get("_rillet_untracked", {}) | {name: None}
        if WAITING in attributes:
            self._resume_restores(name)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        vars(self).get("_self_tracked", {}).pop(name, None)

    def _named_parts(self) -> Mapping[str, Any]:
        members = [item for cls in type(self).__mro__[:-1] for item in vars(cls).items()]
        methods = {name: getattr(self, name) for name, member in members if isinstance(member, Trackable)}
        untracked = vars(self).get("_rillet_untracked", {})
        return methods | {
            name: value
            for name, value in vars(self).items()
            if not _is_bookkeeping(name) and untracked.get(name, 0) not in (id(value), None)
        }


def no_automatic_dependency_tracking(method: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a method, so that the attributes that it sets do not become children."""

    @functools.wraps(method)
    def untracked(self: Any, *args: Any, **kwargs: Any) -> Any:
        attributes = vars(self)
        before = dict(attributes)
        attributes["_self_setattr_tracking"] = False
        try:
            return method(self, *args, **kwargs)
        finally:
            attributes["_self_setattr_tracking"] = before.get("_self_setattr_tracking", True)
            changed = {name: id(value) for name, value in attributes.items() if before.get(name) is not value}
            attributes["_rillet_untracked"] = attributes.get("_rillet_untracked", {}) | changed

    return untracked


class ListWrapper(list[Any], Trackable):
    """A list whose children are named by position."""

    _object_identifier = "trackable_list_wrapper"

    def _named_parts(self) -> Mapping[str, Any]:
        fields = getattr(source_of(self), "_fields", ())
        return dict(zip(fields, self)) | {str(position): item for position, item in enumerate(self)}


class DictWrapper(dict[Any, Any], Trackable):
    """A dict whose children are named by key."""

    _object_identifier = "trackable_dict_wrapper"

    def _named_parts(self) -> Mapping[str, Any]:
        return {key: item for key, item in self.items() if isinstance(key, str)}


_DictWrapper = DictWrapper


def as_trackable(value: Any) -> Trackable | None:
    """`value` as a node of the object graph, or `None` if it can hold nothing to save."""
    value = value.original if isinstance(value, StandIn) else value
    if isinstance(value, Trackable):
        return value
    if not isinstance(value, (list, dict, tuple)):
        return None
    if isinstance(value, tuple) and all(as_trackable(item) is None for item in value):
        return None
    snapshot = DictWrapper(value) if isinstance(value, dict) else ListWrapper(value)
    vars(snapshot)["_rillet_source"] = value
    return snapshot


def source_of(node: Any) -> Any:
    """The container that a node is a snapshot of, or else the node."""
    return vars(node).get("_rillet_source", node) if isinstance(node, ListWrapper | DictWrapper) else node


def wrap_or_unwrap(value: Any) -> Any:
    """A list or dict as a trackable one, and anything else as it is."""
    return as_trackable(value) if isinstance(value, list | dict) else value
