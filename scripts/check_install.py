"""Installs rillet as users do, outside the checkout, and runs its main job. It needs `uv` and a package index.

    python scripts/check_install.py PYTHON ... [--models FOLDER]

Each Python gets a built wheel with the oldest dependencies allowed, and the last commit, by its git URL, with the
newest. `FOLDER/check.py` runs further models.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LARGEST_MB = 300
DESCRIBE = """
import importlib.metadata, importlib.util, platform
assert not any(map(importlib.util.find_spec, ["tensorflow", "scipy", "PIL"]))
versions = sorted(f"{each.name} {each.version}" for each in importlib.metadata.distributions())
print(f"Python {platform.python_version()}:", ", ".join(versions))
"""


def run(*command, folder):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {"RILLET_CACHE": str(folder / "cache"), "UV_LINK_MODE": "copy"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))}\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout.strip()


def check(python, source, resolution, models, folder):
    environment = folder / "environment"
    programs = environment / ("Scripts" if os.name == "nt" else "bin")
    run("uv", "venv", "--python", python, environment, folder=folder)
    install = "uv", "pip", "install", "--python", environment, "--resolution", resolution
    # With `--only-binary`, the oldest release is the oldest that has a wheel for this Python.
    run(*install, *(["--only-binary", ":all:"] if resolution == "lowest" else []), source, folder=folder)
    print(run(programs / "python", "-c", DESCRIBE, folder=folder), flush=True)
    size = sum(path.lstat().st_size for path in environment.rglob("*") if not path.is_dir()) / 1e6
    if size > LARGEST_MB:
        raise RuntimeError(f"The install takes {size:.0f} MB.")
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / "points.json").write_text('{"instances": [[0.5, 0.25]]}')
    run(programs / "python", "examples/quickstart.py", folder=folder)
    run(programs / "rillet", "show", "examples/spiral_model", folder=folder)
    run(programs / "rillet", "run", "examples/spiral_model", "points.json", folder=folder)
    more = run(programs / "python", models / "check.py", folder=folder) if models else ""
    print(f"  {size:.0f} MB. The quickstart and the command run. {more}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pythons", nargs="+", metavar="PYTHON")
    parser.add_argument("--models", type=lambda text: Path(text).resolve())
    args, failed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as built:
        run("uv", "build", "--out-dir", built, ROOT, folder=Path(built))  # The wheel is made from the source archive.
        [wheel] = Path(built).glob("*.whl")
        for python in args.pythons:
            for source, resolution in (str(wheel), "lowest"), (f"git+{ROOT.as_uri()}", "highest"):
                with tempfile.TemporaryDirectory() as folder:
                    try:
                        check(python, source, resolution, args.models, Path(folder))
                    except RuntimeError as error:
                        failed = True
                        print(f"FAILED with {python}, {resolution}: {error}", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
