"""Times rillet beside its peers, checks that their results agree, and prints the ratios."""

import argparse
import gc
import importlib
import json
import os
import pickle
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from rows import THREADS, Unavailable

HERE = Path(__file__).parent
ENVIRONMENT = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "PYTHONDONTWRITEBYTECODE": "",  # As after an ordinary install.
    "JAX_PLATFORMS": "cpu",
    "RILLET_THREADS": str(THREADS),
    "OMP_NUM_THREADS": str(THREADS),
}


def chosen_rows(suite, pattern):
    return [row for row in importlib.import_module(f"suites.{suite}").ROWS if re.search(pattern, row.name)]


def flat(result):
    if isinstance(result, dict):
        result = [result[key] for key in sorted(result)]
    if isinstance(result, list | tuple):
        return [array for item in result for array in flat(item)]
    return [] if result is None else [np.array(result)]


def seconds_per_call(function, budget):
    def batch(calls):
        start = time.perf_counter()
        for _ in range(calls):
            function()
        return (time.perf_counter() - start) / calls

    times = [batch(1)]
    if times[0] > budget:  # A long job is its own warm-up.
        return min(*times, batch(1))
    batch(max(1, int(budget / 2 / max(times[0], 1e-5))))
    calls = max(1, int(budget / 20 / batch(max(1, int(budget / 10 / max(times[0], 1e-5))))))
    times, deadline = [], time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < deadline:
        times.append(batch(calls))
    return statistics.median(times)


def measure(suite, contender, pattern, budget, path):
    """The worker process: one contender on one suite. It writes as it goes, in case a peer crashes."""
    with open(path, "wb") as stream:
        for row in chosen_rows(suite, pattern):
            if contender not in row.contenders:
                continue
            try:
                function = row.contenders[contender]()
                outcome = flat(function()), seconds_per_call(function, float(budget))
            except Exception as error:
                if contender == "rillet" and not isinstance(error, Unavailable):
                    raise
                outcome = f"{type(error).__name__}: {str(error).strip()[:100]!r}"
            pickle.dump((row.name, outcome), stream)
            stream.flush()
            function = None
            gc.collect()


def outcomes(suite, contender, args, folder):
    path = Path(folder, "outcomes")
    command = [sys.executable, __file__, "--worker", suite, contender, args.k, str(args.seconds), str(path)]
    environment = {**os.environ, **ENVIRONMENT, "BENCHMARK_FOLDER": args.keep or folder}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        print(f"{contender} stopped in {suite}:\n{done.stderr[-1500:]}", file=sys.stderr)
    found = {}
    with open(path, "rb") as stream:
        while stream.peek(1):
            found.update([pickle.load(stream)])
    return found


def agree(mine, theirs, tolerance):
    def close(a, b):
        if a.dtype.kind not in "fc" or not a.size:
            return a.ravel().tolist() == b.ravel().tolist()
        return a.size == b.size and np.abs(a.ravel() - b.ravel()).max() <= tolerance * max(np.abs(b).max(), 1e-30)

    return len(mine) == len(theirs) and all(map(close, mine, theirs))


def readable(seconds):
    unit, name = next(pair for pair in [(1, "s"), (1e-3, "ms"), (0, "us")] if seconds >= pair[0])
    return f"{float(f'{seconds / (unit or 1e-6):.3g}'):g} {name}"


def summarise(row, results):
    """A row's times, its fastest peer among those that agree, and what went wrong with the others."""
    notes = {name: outcome for name, outcome in results.items() if isinstance(outcome, str)}
    if "rillet" not in results or "rillet" in notes:
        return {"name": row.name, "times": {}, "notes": {"rillet": "failed", **notes}, "skipped": "rillet" in notes}
    times = {name: outcome[1] for name, outcome in results.items() if name not in notes}
    notes |= {name: "disagrees" for name in times if not agree(results["rillet"][0], results[name][0], row.tolerance)}
    peers = [name for name in times if name != "rillet" and name not in notes]
    best = min(peers, key=times.get, default=None)
    ratio = best and times[best] / times["rillet"]
    return {"name": row.name, "times": times, "notes": notes, "peer": best, "ratio": ratio, "aim": row.aim}


def table(summaries, verbose=False):
    lines = ["| row | rillet | fastest peer | ratio | aim | others |", "|---|---|---|---|---|---|"]
    for row in summaries:
        times, peer, notes = row["times"], row.get("peer"), row["notes"]
        others = [f"{name} {readable(times[name])}" for name in times if name not in ("rillet", peer, *notes)]
        others += [f"{name}: {note}" for name, note in notes.items() if verbose or note in ("disagrees", "failed")]
        best = [f"{peer} {readable(times[peer])}", f"{row['ratio']:.2f}x", f"{row['aim']:g}x"] if peer else ["-"] * 3
        cells = [row["name"], readable(times["rillet"]) if times else "-", *best, ", ".join(others)]
        lines.append(f"| {' | '.join(cells)} |")
    ratios = [row["ratio"] for row in summaries if row.get("ratio")]
    if ratios:
        lines += ["", f"Geometric mean {statistics.geometric_mean(ratios):.2f}x, lowest {min(ratios):.2f}x."]
    return "\n".join(lines)


def main():
    suites = sorted(path.stem for path in HERE.glob("suites/*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of: {', '.join(suites)}")
    parser.add_argument("-k", default="", help="only rows whose names match this regular expression")
    parser.add_argument("--peers", help="only these, separated by commas")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to time each row for each contender")
    parser.add_argument("--json", type=Path, help="add the results to this file")
    parser.add_argument("--keep", help="a folder in which exported and converted models stay between runs")
    parser.add_argument("--verbose", action="store_true", help="say why a peer could not run a row")
    args = parser.parse_args()
    failed = False
    for suite in args.suites or suites:
        rows = chosen_rows(suite, args.k)
        names = dict.fromkeys(name for row in rows for name in row.contenders)
        names = [name for name in names if name == "rillet" or args.peers is None or name in args.peers.split(",")]
        with tempfile.TemporaryDirectory() as folder:
            found = {name: outcomes(suite, name, args, folder) for name in names}
        summaries = [summarise(row, {n: found[n][row.name] for n in names if row.name in found[n]}) for row in rows]
        print(f"\n## {suite}\n\n{table(summaries, args.verbose)}", flush=True)
        for row in summaries:
            failed |= not (row["times"] or row["skipped"]) or ("disagrees" in row["notes"].values() and not row["peer"])
        if args.json:
            earlier = json.loads(args.json.read_text()) if args.json.exists() else {}
            merged = {row["name"]: row for row in earlier.get(suite, []) + summaries}
            args.json.write_text(json.dumps(earlier | {suite: list(merged.values())}, indent=1))
    return failed


if __name__ == "__main__":
    sys.exit(measure(*sys.argv[2:]) if sys.argv[1:2] == ["--worker"] else main())
