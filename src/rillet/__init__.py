"""TensorFlow's runtime, rewritten in Python. Use it as `import rillet as tf`."""

import typing as _typing

from rillet._src.core import op as _op
from rillet._src.runtime import eager as _eager
from rillet._src.version import __version__

# Only files hold these ops, so no public name loads them.
_op.OTHER_FAMILIES += [
    "rillet._src.autodiff.symbolic",
    "rillet._src.data.imported_datasets",
    "rillet._src.data.imported_iterators",
]

if _typing.TYPE_CHECKING:
    from rillet._api.everything import *
    from rillet._api.namespaces import *
    from rillet._src.dropin.switch import install_as_tensorflow
else:

    def __getattr__(name):
        from rillet._src.lazy import public_name

        return public_name(name)

    def __dir__():
        from rillet._src.lazy import public_names

        return public_names()
