"""Runs Keras's own tests on rillet, and those that fail there on TensorFlow, to see if they count.

    pip install pytest pytest-timeout jax torch pandas scipy pillow grain scikit-learn tensorboard orbax-checkpoint
    python tests/isolation.py python scripts/check_keras.py FOLDER [part of a test file's path ...]

FOLDER holds a Keras with its tests: a source checkout, or the `site-packages` of conda-forge's package. The wheel has
none. `isolation.py` takes the network away, in case a test wants it.

Each folder of tests has a process of its own. A test that passes on rillet is counted without being run on TensorFlow,
unless `--all` is given. The exit status is 1 if less than 95% pass.
"""

import os
import re
import sys
import types
from pathlib import Path

import pytest
import suites

# Downloads, remote files and servers, other back ends, and exports to other runtimes.
LEFT_OUT = re.compile(
    r"^(applications|datasets|backend/(jax|torch|openvino)|export/(litert|onnx|openvino|torch))|GetFileTest|GFile|(?i:remote)"
)
SECONDS_FOR_A_TEST = 600


class Outcomes(dict):
    """A plugin of pytest that chooses the tests and notes how they end."""

    __hash__ = object.__hash__

    def __init__(self, chosen):
        self.chosen = chosen and set(chosen)

    def wants(self, item):
        is_chosen = not self.chosen or not self.chosen.isdisjoint([item.nodeid, item.nodeid.partition("::")[0]])
        return is_chosen and not LEFT_OUT.search(item.nodeid) and "multi_device" not in item.keywords

    def pytest_collection_modifyitems(self, items):
        items[:] = filter(self.wants, items)

    def pytest_collectreport(self, report):
        if not report.passed:
            self.pytest_runtest_logreport(report)

    def pytest_runtest_logreport(self, report):
        if (report.when == "call" or not report.passed) and self.get(report.nodeid, "passed") == "passed":
            errors = re.findall(r"^E +(\S.*)", report.longreprtext, re.MULTILINE) if report.failed else []
            self[report.nodeid] = " ".join(errors[:2]) or report.outcome


def run_files(group, chosen):
    source, files = Path(group[0]), group[1]
    sys.path.insert(0, str(source.parents[1]))
    os.environ.update(KERAS_BACKEND="tensorflow", KERAS_HOME=os.getcwd())
    # A package lacks the repository's `conftest.py`, from which some tests import this.
    conftest = sys.modules["conftest"] = types.ModuleType("conftest")
    conftest.skip_if_backend = lambda name, reason: pytest.mark.skipif(name == "tensorflow", reason=reason)
    files = [str(source / name) for name in files if not chosen or any(key.startswith(name) for key in chosen)]
    options = ["-c", os.devnull, "--rootdir", str(source), "--noconftest", "--continue-on-collection-errors"]
    options += ["-p", "no:cacheprovider", "--tb=short", f"--timeout={SECONDS_FOR_A_TEST}"]
    outcomes = Outcomes(chosen)
    status = pytest.main([*options, *files], plugins=[outcomes])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED):
        sys.exit(f"pytest ended with {status!r}.")
    return outcomes


def folders(options):
    root = options.folder.resolve()
    source = root / "keras" / "src" if (root / "keras" / "src").is_dir() else root / "src"
    found = {}
    for path in sorted(source.rglob("*_test.py")):
        name = path.relative_to(source).as_posix()
        if not LEFT_OUT.search(name) and any(part in name for part in options.parts or [""]):
            found.setdefault(os.path.dirname(name), (str(source), []))[1].append(name)
    return found


if __name__ == "__main__":
    parser = suites.parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*")
    sys.exit(suites.main(parser, folders, run_files))
