"""Writes docs/api.md from the installed TensorFlow's names. With --check, only says whether that page is current."""

import argparse
import inspect
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import rillet

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
ON_PURPOSE = {"lite", "tpu", "dtensor"}
# rillet has these names only to say why they cannot work.
REFUSED = {"TPUStrategy", "ParameterServerStrategy", "TPUClusterResolver"}
# Keras's own modules, and further names for TensorFlow itself.
NOT_ENTERED = {"tf.keras", "tf.initializers", "tf.losses", "tf.metrics", "tf.optimizers", "tf.compat.v2"}
NOT_ENTERED |= {"tf.compat.v1.keras", "tf.compat.v1.compat", "tf.compat.v1.raw_ops"}
INTRODUCTION = """\
# API coverage

rillet has {present:,} of the {total:,} public names of TensorFlow {version} ({share:.0%}), with the same parameters.
The examples in TensorFlow's docstrings are run on both, and compared, by `python scripts/check_docstrings.py`.
Every other name is listed here, and using one raises an error that says so.
`tf.lite`, `tf.tpu` and `tf.experimental.dtensor` are absent on purpose and are not counted; nor are Keras's own names.
A row for `compat.v1.x` leaves out what the row for `x` already lists. [ops.md](ops.md) lists `tf.raw_ops`.
`python scripts/api_coverage.py` generates this page.

| Namespace | Names | Covered | Absent |
|---|--:|--:|---|
"""


class Namespace(NamedTuple):
    path: str
    theirs: Any
    ours: Any
    names: list[str]

    @property
    def absent(self) -> list[str]:
        return [name for name in self.names if name in REFUSED or self.ours is None or not hasattr(self.ours, name)]


def namespaces(theirs: Any, ours: Any = rillet, path: str = "tf") -> Iterator[Namespace]:
    """Each of TensorFlow's modules beside rillet's, which is None where there is none."""
    names = [name for name in dir(theirs) if not name.startswith("_") and f"{path}.{name}" not in NOT_ENTERED]
    modules = [name for name in names if inspect.ismodule(getattr(theirs, name))]
    yield Namespace(path, theirs, ours, [name for name in names if name not in modules])
    for name in modules:
        module = getattr(theirs, name)
        if name not in ON_PURPOSE and "._api." in getattr(module, "__name__", ""):
            yield from namespaces(module, getattr(ours, name, None), f"{path}.{name}")


def page(tensorflow: Any) -> str:
    found = {namespace.path: namespace for namespace in namespaces(tensorflow) if namespace.names}
    rows, whole = [], []
    for path, namespace in sorted(found.items(), key=lambda item: ("compat.v1" in item[0], item[0])):
        absent, count = namespace.absent, len(namespace.names)
        if len(absent) == count:
            whole.append(f"`{path.removeprefix('tf.')}` ({count})")
            continue
        current = found.get(path.replace(".compat.v1", ""), namespace)
        listed = [] if current is namespace else current.absent
        names = " ".join(name for name in absent if name not in listed)
        if path == "tf.raw_ops":
            names = "Those that [ops.md](ops.md) does not list."
        rows.append(f"| `{path.removeprefix('tf.')}` | {count} | {100 * (count - len(absent)) // count}% | {names} |\n")
    total = sum(len(namespace.names) for namespace in found.values())
    present = total - sum(len(namespace.absent) for namespace in found.values())
    version = ".".join(tensorflow.__version__.split(".")[:2])
    introduction = INTRODUCTION.format(present=present, total=total, share=present / total, version=version)
    return f"{introduction}{''.join(rows)}\nThese namespaces are absent as a whole: {', '.join(whole)}.\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow

    if not check:
        PAGE.write_text(page(tensorflow))
    elif PAGE.read_text() != page(tensorflow):
        sys.exit("docs/api.md is out of date. Run `python scripts/api_coverage.py`.")


if __name__ == "__main__":
    main()
