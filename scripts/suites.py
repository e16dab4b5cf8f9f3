"""Measures another project's tests: runs them on rillet, and those that fail there on TensorFlow, to see if they count.

A script gives `main` two functions. One lists the groups of tests. The other runs a group, in a process of its own,
and gives "passed", "skipped" or the text of the error for each test. A test in a file is named `file::test`, and the
file's own name stands for a failure to import it.
"""

import argparse
import collections
import importlib
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

REQUIRED_SHARE = 0.95
WHOLE = "(all of them)"


def parser(description):
    found = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    found.add_argument("--all", action="store_true", help="run every test on TensorFlow too")
    found.add_argument("--processes", type=int, default=os.cpu_count(), help="how many groups run at once")
    return found


def work(job, run_group):
    library, group, chosen = json.loads(job.read_text())
    if library == "rillet":
        importlib.import_module("rillet").install_as_tensorflow()
    job.write_text(json.dumps(run_group(group, chosen)))


def run(library, group, chosen=None):
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "job.json")
        job.write_text(json.dumps([library, group, chosen]))
        command = [sys.executable, os.path.abspath(sys.argv[0]), "--job", job]
        process = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=folder)
        if process.returncode:
            return {WHOLE: process.stderr or f"The exit status is {process.returncode}."}
        return json.loads(job.read_text())


def compare(group, everything):
    """The outcomes on rillet of the tests that count, and how many others fail on both."""
    found = run("rillet", group)
    if everything or WHOLE in found:
        expected = run("tensorflow", group)
    else:
        doubtful = [key for key, outcome in found.items() if outcome != "passed"]
        expected = found | (run("tensorflow", group, doubtful) if doubtful else {})
    if WHOLE in expected:
        raise RuntimeError(f"TensorFlow did not finish {group}, so it is unknown what counts:\n{expected[WHOLE]}")

    def outcome_of(key):
        return found.get(key) or found.get(key.partition("::")[0]) or found.get(WHOLE, "The test does not exist.")

    counted = {key: outcome_of(key) for key, outcome in expected.items() if outcome == "passed"}
    return counted, sum(outcome not in ("passed", "skipped") for outcome in expected.values())


def cause(outcome):
    lines = [line for line in outcome.splitlines() if line and not line.startswith((" ", "Traceback"))]
    return lines[-1][:160]


def main(arguments, list_groups, run_group):
    """`list_groups(options)` gives the groups by name. `run_group(group, chosen)` runs all if none is chosen."""
    if sys.argv[1:2] == ["--job"]:
        return work(Path(sys.argv[2]), run_group)
    options = arguments.parse_args()
    groups, causes, broken = list_groups(options), collections.defaultdict(list), 0
    with ThreadPoolExecutor(options.processes) as pool:
        results = pool.map(lambda group: compare(group, options.all), groups.values())
        for name, (outcomes, failing_on_both) in zip(groups, results):
            print(f"{name}: {list(outcomes.values()).count('passed')} of {len(outcomes)}", flush=True)
            broken += failing_on_both
            for key, outcome in outcomes.items():
                causes[cause(outcome)].append(key)
    passed = len(causes.pop("passed", []))
    total = passed + sum(map(len, causes.values()))
    if not total:
        sys.exit("No test was found that passes on rillet or TensorFlow.")
    for text, tests in sorted(causes.items(), key=lambda item: -len(item[1])):
        print(f"\n{len(tests)} x {text}", *tests, sep="\n    ")
    print(f"\n{passed} of {total} pass: {passed / total:.1%}. Another {broken} fail on TensorFlow.")
    return int(passed < REQUIRED_SHARE * total)
