"""The `rillet` command: its arguments, and how it reports errors."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from rillet._src.core.errors import OpError
from rillet._src.version import __version__


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="rillet", description="Inspects and runs TensorFlow models.")
    parser.add_argument("--version", action="version", version=f"rillet {__version__}")
    shared = argparse.ArgumentParser(add_help=False)
    add = shared.add_argument
    add("model", nargs="?", metavar="MODEL", help="a SavedModel's folder or main file, a GraphDef, or a MetaGraph")
    add("--dir", metavar="MODEL", help="the model, if it is not given first")
    add("--tag_set", "--tags", metavar="TAGS", help="the MetaGraph's tags, joined by commas (default: serve)")
    add("--signature_def", "--signature", metavar="KEY", help="the signature")
    add("--fetch", action="append", default=[], metavar="TENSOR", help="an output by name, in place of a signature")
    add("--checkpoint", metavar="PREFIX", help="a MetaGraph's checkpoint (default: the one beside it)")
    shared.set_defaults(all=False)
    commands = parser.add_subparsers(dest="command", required=True)

    add = commands.add_parser(
        "show", parents=[shared], help="list a model's signatures, variables and ops"
    ).add_argument
    add("--all", action="store_true", help="list every MetaGraph and every variable")
    add("--json", action="store_true", help="print JSON rather than tables")

    running = argparse.ArgumentParser(add_help=False, parents=[shared])
    add = running.add_argument
    add(
        "sources", nargs="*", metavar="INPUT", help="FILE or NAME=FILE: .npy, .npz, FILE.npz[KEY], JSON, or - for stdin"
    )
    add("--inputs", "--input", "-i", action="append", default=[], metavar="INPUTS", help="INPUTs, joined by semicolons")
    add("--allow_read", action="append", default=[], metavar="PATH", help="let the model read this file or folder")
    add("--allow_write", action="append", default=[], metavar="PATH", help="let the model write this file or folder")

    add = commands.add_parser("bench", parents=[running], help="time a model, by kernel and by node").add_argument
    add("--batch_size", type=int, default=1, metavar="ROWS", help="how many rows to make up, if no inputs are given")
    add("--seconds", type=float, default=1.0, help="how long to go on calling it")
    add("--top", type=int, default=15, metavar="COUNT", help="how many kernels and nodes to list")
    add("--trace", metavar="FILE", help="write one call as JSON that Perfetto opens")

    add = commands.add_parser("export", parents=[running], help="write a model in another format").add_argument
    add("--stablehlo", action="store_true", required=True, help="as the text of a StableHLO module")
    add("--shape", action="append", default=[], metavar="NAME=SIZES", help="an input's shape, such as x=1,28,28")
    add("--output", "-o", metavar="FILE", help="write to this file, not to stdout")

    add = commands.add_parser("run", parents=[running], help="run a model on arrays or on a JSON request").add_argument
    add("--output", "-o", metavar="FILE", help="write the results to a .npy, .npz or .json file, not to stdout")
    add("--outdir", metavar="FOLDER", help="write each output to NAME.npy in this folder, not to stdout")
    add("--overwrite", action="store_true", help="replace the files that --outdir holds already")
    add("--all", action="store_true", help="run every signature that takes exactly these inputs")
    add("--batch_size", type=int, metavar="ROWS", help="run this many rows at a time")
    add("--quiet", "-q", action="store_true", help="show no progress")

    commands.add_parser("exec", help="run `SCRIPT ...` or `-m MODULE ...` with rillet in the place of TensorFlow")
    return parser


def _exec(arguments: Sequence[str]) -> None:
    """Becomes Python, so that the program sees its arguments, signals and `__main__` as it always does."""
    import subprocess

    from rillet._src.dropin.switch import pass_on_to_children

    pass_on_to_children()
    if os.name == "nt":  # There, `execv` returns to the shell while the program still runs.
        sys.exit(subprocess.call([sys.executable, *arguments]))
    os.execv(sys.executable, [sys.executable, *arguments])


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    options, rest = parser.parse_known_args(argv)
    if options.command == "exec":
        parser.error("exec needs a SCRIPT, or -m and a MODULE")
    # argparse takes positional arguments only in one run, but inputs may also follow an option.
    words = [*filter(None, [options.model]), *getattr(options, "sources", []), *rest]
    if options.dir is None and not words:
        parser.error("a MODEL is required")
    options.model, *options.sources = words if options.dir is None else [options.dir, *words]
    unknown = [word for word in rest if word.startswith("-") and word != "-"]
    if unknown or (options.sources and options.command == "show"):
        parser.error(f"unrecognized arguments: {' '.join(unknown or options.sources)}")
    return options


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command and returns its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    if len(argv) > 1 and argv[0] == "exec" and argv[1] not in ("-h", "--help"):
        _exec(argv[1:])
    options = _parse(argv)
    try:
        if options.command == "show":
            from rillet._src.cli.show import show

            show(options)
        elif options.command == "bench":
            from rillet._src.cli.bench import bench

            bench(options)
        elif options.command == "export":
            from rillet._src.cli.export import export

            export(options)
        else:
            from rillet._src.cli.run import run

            run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    except (OpError, OSError, ValueError, TypeError, KeyError, RuntimeError, ImportError, MemoryError) as error:
        print(f"rillet: error: {error.args[0] if isinstance(error, KeyError) else error}", file=sys.stderr)
        return 1
    return 0
