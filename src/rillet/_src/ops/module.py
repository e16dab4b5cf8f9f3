"""`Module`: a named container of variables and other modules."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from rillet._src.core import nest
from rillet._src.core.names import name_scope
from rillet._src.core.trackable import AutoTrackable
from rillet._src.ops.variable import Variable


class Module(AutoTrackable):
    """Finds the variables and modules among its attributes, at any depth."""

    def __init__(self, name: str | None = None) -> None:
        if name is None:
            name = re.sub(r"((?<=[a-z0-9])[A-Z]|(?!^)[A-Z](?=[a-z]))", r"_\1", type(self).__name__).lower()
        elif not (name.isascii() and name.isidentifier()):
            raise ValueError(f"{name!r} is not a valid module name: it must be a Python identifier.")
        self._name = name
        with name_scope(name) as self._scope_name:
            pass

    @property
    def name(self) -> str:
        return self._name

    @property
    def name_scope(self) -> Any:
        return name_scope(self._scope_name)

    @property
    def variables(self) -> tuple[Variable, ...]:
        """This module's variables in order of attribute name, then those of its submodules."""
        return tuple(self._flatten(predicate=lambda leaf: isinstance(leaf, Variable), expand_composites=True))

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        return tuple(variable for variable in Module.variables.__get__(self) if variable.trainable)

    @property
    def non_trainable_variables(self) -> tuple[Variable, ...]:
        return tuple(variable for variable in Module.variables.__get__(self) if not variable.trainable)

    @property
    def submodules(self) -> tuple[Module, ...]:
        return tuple(self._flatten(predicate=lambda leaf: isinstance(leaf, Module)))

    def _flatten(
        self,
        recursive: bool = True,
        predicate: Callable[[Any], bool] | None = None,
        attribute_traversal_key: Callable[[str], Any] | None = None,
        expand_composites: bool = False,
    ) -> Iterator[Any]:
        """Each distinct leaf of the attributes that passes `predicate`."""
        seen = {id(self)}

        def walk(module: Module) -> Iterator[Any]:
            submodules = []
            for name in sorted(vars(module), key=attribute_traversal_key or str):
                try:
                    leaves = nest.flatten(vars(module)[name], expand_composites)
                except TypeError as error:
                    raise ValueError(f"Cannot search the attribute {name!r} of {module!r}: {error}") from None
                for leaf in leaves:
                    if id(leaf) not in seen:
                        seen.add(id(leaf))
                        if predicate is None or predicate(leaf):
                            yield leaf
                        if recursive and isinstance(leaf, Module):
                            submodules.append(leaf)
            for submodule in submodules:
                yield from walk(submodule)

        return walk(self)

    @classmethod
    def with_name_scope(cls, method: Callable[..., Any]) -> Callable[..., Any]:
        """Decorates a method to run in its module's name scope."""

        @functools.wraps(method)
        def scoped(self: Module, *args: Any, **kwargs: Any) -> Any:
            with self.name_scope:
                return method(self, *args, **kwargs)

        return scoped
