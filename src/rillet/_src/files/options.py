"""The typed settings of a filesystem."""

from __future__ import annotations

import dataclasses
import enum
import numbers
import os
from typing import Any

from rillet._src.core.errors import invalid


class OptionType(enum.IntEnum):
    INT = 0
    REAL = 1
    BYTES = 2


def _typed(value: Any) -> tuple[OptionType, Any]:
    if isinstance(value, str | bytes):
        return OptionType.BYTES, os.fsencode(value)
    if isinstance(value, numbers.Integral) and -(2**63) <= int(value) < 2**63:
        return OptionType.INT, int(value)
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return OptionType.REAL, float(value)
    raise invalid(f"an option's value must be an int64, a float or a string, but is {value!r}.")


@dataclasses.dataclass(frozen=True)
class FilesystemOption:
    """A named list of values of one type. `per_file` says that each file takes the value that it is opened under."""

    name: str
    description: str
    values: Any
    per_file: bool = False

    def __post_init__(self) -> None:
        pairs = list(map(_typed, self.values if isinstance(self.values, list | tuple) else [self.values]))
        if len({kind for kind, _ in pairs}) != 1:
            raise invalid(f"the option {self.name!r} needs one or more values of one type, but got {self.values!r}.")
        object.__setattr__(self, "values", tuple(value for _, value in pairs))

    @property
    def type(self) -> OptionType:
        return _typed(self.values[0])[0]

    def with_values(self, values: Any) -> FilesystemOption:
        """The same option with other values. Text is read as a number where the option holds numbers."""
        given = dataclasses.replace(self, values=values)
        if given.type is self.type:
            return given
        try:
            if self.type is OptionType.REAL or given.type is OptionType.BYTES:
                return dataclasses.replace(self, values=list(map(type(self.values[0]), given.values)))
        except ValueError:
            pass
        raise invalid(f"the option {self.name!r} holds values of type {self.type.name}, but got {values!r}.")
