"""Runs the tests in the dm-sonnet wheel on rillet, and those that fail there on TensorFlow, to see if they count.

    pip install --no-deps dm-sonnet && pip install dm-tree tabulate wrapt absl-py
    python scripts/check_sonnet.py [part of a module's name ...]

Each module has a process of its own, since some configure devices. A test that passes on rillet is counted without
being run on TensorFlow, unless `--all` is given. The exit status is 1 if less than 95% pass.
"""

import importlib
import importlib.util
import os
import sys
import unittest
from pathlib import Path

import suites


def tests_in(suite):
    for item in suite:
        yield from tests_in(item) if isinstance(item, unittest.TestSuite) else [item]


def run_module(name, chosen):
    from absl import flags
    from absl.testing import absltest  # noqa: F401  # It defines the flags.

    flags.FLAGS(["sonnet", f"--test_tmpdir={os.getcwd()}"])
    module, outcomes = importlib.import_module(name), {}
    getattr(module, "setUpModule", lambda: None)()
    for test in tests_in(unittest.defaultTestLoader.loadTestsFromModule(module)):
        key = f"{name}.{type(test).__name__}.{test._testMethodName}"
        # `test_session` is a method of `tf.test.TestCase`, and no test.
        if (chosen is None or key in chosen) and test._testMethodName != "test_session":
            result = test.run(unittest.TestResult())
            errors = [text for _, text in result.errors + result.failures]
            outcomes[key] = errors[0] if errors else "skipped" if result.skipped else "passed"
    return outcomes


def modules(options):
    root = Path(importlib.util.find_spec("sonnet").origin).parent
    names = [".".join(path.relative_to(root.parent).with_suffix("").parts) for path in sorted(root.rglob("*_test.py"))]
    return {name: name for name in names if any(part in name for part in options.parts or [""])}


if __name__ == "__main__":
    parser = suites.parser(__doc__)
    parser.add_argument("parts", nargs="*")
    sys.exit(suites.main(parser, modules, run_module))
