"""Writes docs/ops.md from the op registry. With --check, only says whether that page is current."""

import argparse
import collections
import inspect
import sys
from pathlib import Path

from rillet._src.core.op import REGISTRY, Op

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"
# The compiler settles these itself, and no code runs for them.
FREE = {"Const", "Placeholder", "NoOp", "Identity", "IdentityN", "StopGradient", "Shape", "Size", "Rank"}
FREE |= {"PartitionedCall", "StatefulPartitionedCall"}
INTRODUCTION = """\
# Supported ops

rillet runs these {total} op types. Each is also `raw_ops.<Name>`.
`rillet show MODEL` says whether a model needs any other.
`python scripts/op_table.py` generates this page.

| Kind | Count | How it runs in a compiled function |
|---|---|---|
| native | {native} | As generated code. On strings, or where data decides its shape, it runs as a host op. |
| composite | {composite} | As the other ops that it is written in. |
| host | {host} | In NumPy or a library, between the native parts of the program. |

Each family is a module of `rillet._src.ops`.

| Family | Native | Composite | Host |
|---|---|---|---|
"""


def families() -> dict[str, list[Op]]:
    """The ops by the module that declares them. An op does not record that, so this watches them being made."""
    assert not REGISTRY, "no op may be imported before this"
    found, declare = collections.defaultdict(list), Op.__init__

    def watched(op: Op, *args, **options) -> None:
        declare(op, *args, **options)
        frame = inspect.currentframe()
        while frame.f_code.co_name != "<module>":
            frame = frame.f_back
        if not op.name.startswith("_"):
            found[frame.f_globals["__name__"].rpartition(".")[2]].append(op)

    Op.__init__ = watched
    from rillet._src.ops import catalog

    catalog.everything()
    return found


def page() -> str:
    found = families()
    from rillet._src.compiler import control, state
    from rillet._src.compiler.lowering import LOWERINGS

    def kind(op: Op) -> str:
        if any(op.name in names for names in (LOWERINGS, control.RULES, state.RULES, FREE)):
            return "native"
        return "composite" if op.composite else "host"

    counts = collections.Counter(kind(op) for ops in found.values() for op in ops)
    lines = []
    for family, ops in sorted(found.items()):
        cells = [sorted(op.name for op in ops if kind(op) == wanted) for wanted in ("native", "composite", "host")]
        lines.append(f"| `{family}` | {' | '.join(map(', '.join, cells))} |\n")
    return INTRODUCTION.format(total=counts.total(), **counts) + "".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    if not parser.parse_args().check:
        PAGE.write_text(page())
    elif PAGE.read_text() != page():
        sys.exit("docs/ops.md is out of date. Run `python scripts/op_table.py`.")


if __name__ == "__main__":
    main()
