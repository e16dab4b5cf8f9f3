"""The Python objects of a loaded model."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from rillet._src.codecs import tensors
from rillet._src.core import nest
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.sharing import Lock
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.core.trackable import AutoTrackable, Trackable
from rillet._src.core.type_specs import DenseSpec
from rillet._src.graph.function import Function
from rillet._src.ops.variable import Variable
from rillet._src.runtime.concrete import ConcreteFunction
from rillet._src.runtime.quick import QuickCallable
from rillet._src.saving.model_files import interpreting


class LoadedObject(AutoTrackable):
    """A saved object, whose attributes are its saved children."""

    def __init__(self) -> None:
        self._rillet_slots: dict[str, dict[Any, Variable]] = {}  # An optimizer's: by name, then by their variables.

    def get_slot_names(self) -> list[str]:
        return list(self._rillet_slots)

    def get_slot(self, var: Variable, name: str) -> Variable:
        """What a loaded optimizer keeps for a variable."""
        return self._rillet_slots[name][var.ref()]

    def __repr__(self) -> str:
        names = [name for name in vars(self) if not name.startswith("_") or name == "__call__"]
        return f"<loaded object with {', '.join(names) or 'no attributes'}>"


class LoadedCallable(LoadedObject):
    """A saved object that has a saved `__call__`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return vars(self)["__call__"](*args, **kwargs)


class Signatures(Mapping[str, ConcreteFunction], Trackable):
    """A model's serving functions, by key."""

    _object_identifier = "signature_map"

    def __init__(self, functions: Mapping[str, ConcreteFunction] | None = None) -> None:
        self.functions = dict(functions or {})

    def __getitem__(self, key: str) -> ConcreteFunction:
        if key not in self.functions:
            raise KeyError(f"The model has no signature {key!r}. It has: {', '.join(self.functions) or 'none'}.")
        return self.functions[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.functions)

    def __len__(self) -> int:
        return len(self.functions)

    def _named_parts(self) -> Mapping[str, Any]:
        return self.functions

    def __repr__(self) -> str:
        return f"<signatures {', '.join(self.functions)}>"


class Parts(NamedTuple):
    """What a `ConcreteFunction` is made from."""

    function: Function
    arguments: tuple[Sequence[Any], Mapping[str, Any]]
    outputs: Any
    signature: inspect.Signature | None = None


class LoadedFunction(ConcreteFunction):
    """A concrete function that is imported only when something looks at it. Most in a file never are.

    `keywords` are other names for its tensor arguments: those in a `SignatureDef`, which need not be identifiers.
    A model's functions share `lock`, since reading one may make resources that they all use.
    """

    def __init__(self, read: Callable[[], Parts], lock: Lock, keywords: Sequence[str] = (), path: str = "") -> None:
        QuickCallable.__init__(self)
        self._read, self._keywords, self._reading, self._path = read, list(keywords), lock, path
        self._key, self._method, self._given_defaults = "", "", dict[str, Tensor]()

    def as_signature(self, key: str, signature_def: Any) -> LoadedFunction:
        """Gives it the name and the default inputs that it has as a signature."""
        self._method = signature_def.method_name if signature_def else ""
        saved = signature_def.defaults if signature_def else {}
        self._key, self._given_defaults = key, {name: EagerTensor(*tensors.to_array(saved[name])) for name in saved}
        return self

    def __getattr__(self, name: str) -> Any:
        if "_read" in vars(self) and (not name.startswith("__") or name == "__name__"):
            with self._reading:
                self._complete()
        return object.__getattribute__(self, name)

    def _complete(self) -> None:
        if "function" not in vars(self):
            with interpreting(self._path) if self._path else nullcontext():
                parts = self._read()
                whole = ConcreteFunction(*parts)
            is_flat = all(isinstance(whole._expected[key], DenseSpec) for key, _ in whole._inputs)
            aliases = {alias: key for alias, (key, _) in zip(self._keywords, whole._inputs) if is_flat}
            if not parts.arguments[0]:  # A signature's inputs may also go by position.
                whole._names = whole._names or sorted(parts.arguments[1])
            # In one step, so that another thread finds all of it or none.
            vars(self).update(vars(whole), _calls=self._calls, _aliases=aliases)

    def __getstate__(self) -> dict[str, Any]:
        """A copy reads itself again, from a copy of the model."""
        kept = "_read", "_keywords", "_reading", "_path", "_key", "_method", "_given_defaults"
        return {"_calls": {}, **{name: vars(self)[name] for name in kept}}

    def _resolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[ConcreteFunction, list[Any]]:
        if not kwargs.keys() <= self._expected.keys():
            renamed = {self._aliases.get(key, key): value for key, value in kwargs.items()}
            kwargs = renamed if len(renamed) == len(kwargs) else kwargs
        defaults = {self._aliases.get(key, key): value for key, value in self._given_defaults.items()}
        defaults = {key: value for key, value in defaults.items() if key not in self._names[: len(args)]}
        return super()._resolve(args, defaults | kwargs)

    def _heading(self) -> str:
        return super()._heading().replace(self.function.name, self._key or self.function.name, 1)

    def call_once(self, *args: Any) -> Any:
        """Calls it op by op, which for a single call is quicker than compiling it."""
        inputs = [convert_to_tensor(leaf) for leaf in nest.flatten(args)]
        return self._nested(self.function.replay([*inputs, *self.function.captures], inline=True))
