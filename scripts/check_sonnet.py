"""Runs the tests in the dm-sonnet wheel on rillet, and those that fail there on TensorFlow, to see if they count.

    pip install --no-deps dm-sonnet && pip install dm-tree tabulate wrapt absl-py
    python scripts/check_sonnet.py [part of a module's name ...]

Each module has a process of its own, since some configure devices. A test that passes on rillet is counted without
being run on TensorFlow, unless `--all` is given. The exit status is 1 if less than 95% pass.
"""

import argparse
import collections
import importlib
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

REQUIRED_SHARE = 0.95


def tests_in(suite):
    for item in suite:
        yield from tests_in(item) if isinstance(item, unittest.TestSuite) else [item]


def work(job):
    """Runs in the child. Writes "passed", "skipped" or the last line of the error, for each test."""
    library, name, chosen = json.loads(job.read_text())
    if library == "rillet":
        importlib.import_module("rillet").install_as_tensorflow()
    from absl import flags
    from absl.testing import absltest  # noqa: F401  # It defines the flags.

    flags.FLAGS(["sonnet", f"--test_tmpdir={job.parent}"])
    module, outcomes = importlib.import_module(name), {}
    getattr(module, "setUpModule", lambda: None)()
    for test in tests_in(unittest.defaultTestLoader.loadTestsFromModule(module)):
        key = f"{type(test).__name__}.{test._testMethodName}"
        if chosen is None or key in chosen:
            result = test.run(unittest.TestResult())
            errors = [text for _, text in result.errors + result.failures]
            outcomes[key] = errors[0] if errors else "skipped" if result.skipped else "passed"
    job.write_text(json.dumps(outcomes))


def run(library, module, chosen=None):
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "job.json")
        job.write_text(json.dumps([library, module, chosen]))
        process = subprocess.run([sys.executable, __file__, "--job", job], capture_output=True, text=True, cwd=folder)
        return {"(module)": process.stderr} if process.returncode else json.loads(job.read_text())


def compare(module, everything):
    """The outcomes on rillet of the tests that count."""
    found = run("rillet", module)
    if everything or "(module)" in found:
        expected = run("tensorflow", module)
    else:
        doubtful = [key for key, outcome in found.items() if outcome != "passed" and not key.endswith(".test_session")]
        expected = found | (run("tensorflow", module, doubtful) if doubtful else {})
    absent = found.get("(module)", "The test does not exist.")
    return {key: found.get(key, absent) for key, outcome in expected.items() if outcome == "passed"}


def cause(outcome):
    lines = [line for line in outcome.splitlines() if line and not line.startswith((" ", "Traceback"))]
    return lines[-1][:160]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--all", action="store_true", help="run every test on TensorFlow too")
    parser.add_argument("--processes", type=int, default=os.cpu_count(), help="how many modules run at once")
    parser.add_argument("--job", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        return work(options.job)
    root = Path(importlib.util.find_spec("sonnet").origin).parent
    modules = [
        ".".join(path.relative_to(root.parent).with_suffix("").parts) for path in sorted(root.rglob("*_test.py"))
    ]
    modules = [name for name in modules if any(part in name for part in options.parts or [""])]
    causes = collections.defaultdict(list)
    with ThreadPoolExecutor(options.processes) as pool:
        for module, outcomes in zip(modules, pool.map(lambda name: compare(name, options.all), modules)):
            print(f"{module}: {list(outcomes.values()).count('passed')} of {len(outcomes)}", flush=True)
            for key, outcome in outcomes.items():
                causes[cause(outcome)].append(f"{module}.{key}")
    passed = len(causes.pop("passed", []))
    total = passed + sum(map(len, causes.values()))
    for text, tests in sorted(causes.items(), key=lambda item: -len(item[1])):
        print(f"\n{len(tests)} x {text}", *tests, sep="\n    ")
    print(f"\n{passed} of {total} pass: {passed / total:.1%}")
    return int(passed < REQUIRED_SHARE * total)


if __name__ == "__main__":
    sys.exit(main())
