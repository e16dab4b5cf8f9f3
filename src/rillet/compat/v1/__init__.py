"""TensorFlow 1's API: graphs and sessions. Any name that it does not define is the one in `rillet`."""

# The second import replaces some names of the first on purpose.
# mypy: disable-error-code="assignment, no-redef"
import typing as _typing

if _typing.TYPE_CHECKING:
    from rillet._api.everything import *
    from rillet._api.v1 import *

    def __getattr__(name: str) -> _typing.Any: ...

else:

    def __getattr__(name):
        from rillet._src.lazy import v1_name

        return v1_name(name)

    def __dir__():
        from rillet._src.lazy import v1_names

        return v1_names()
