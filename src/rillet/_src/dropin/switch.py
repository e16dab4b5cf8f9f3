"""Turns the stand-in on, in this process and in those that it starts."""

from __future__ import annotations

import importlib.util
import os
import sys
from typing import Any

from rillet._src.core.extras import require
from rillet._src.dropin.views import SITE, Finder, View


def pass_on_to_children() -> None:
    """Puts the folder with the stand-in's module and package metadata first on the path of Pythons started later."""
    others = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry not in ("", SITE)]
    os.environ["PYTHONPATH"] = os.pathsep.join([SITE, *others])


def install_as_tensorflow() -> None:
    """Makes `import tensorflow` give rillet from now on, here and in child processes."""
    present = sys.modules.get("tensorflow")
    if present is not None and not isinstance(present, View):
        raise ImportError(
            "rillet cannot stand in for TensorFlow, because this process has imported TensorFlow itself, and libraries "
            "may hold its objects. Call `rillet.install_as_tensorflow()` first, or start the program by `rillet exec`."
        )
    if not any(isinstance(finder, Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, Finder())
    if SITE not in sys.path:
        sys.path.insert(0, SITE)
    pass_on_to_children()


def keras_module(name: str) -> Any:
    """`tf.keras`, or a part of it such as `tf.losses`. Keras reaches rillet only through the stand-in."""
    if importlib.util.find_spec("keras") is None:
        require("keras")
    install_as_tensorflow()
    return importlib.import_module(f"tensorflow.{name}")
