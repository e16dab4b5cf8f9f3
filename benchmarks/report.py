"""Puts the results that `run.py --json` wrote into docs/performance.md, as tables and a chart."""

import json
import re
import sys
from pathlib import Path

from matplotlib import pyplot
from run import table

PAGE = Path(__file__).parents[1] / "docs/performance.md"
CHARTED = ["programs", "models", "architectures", "keras"]


def chart(results):
    rows = [(suite, row) for suite in CHARTED for row in results.get(suite, []) if row.get("ratio")]
    figure, axes = pyplot.subplots(figsize=(9, 0.2 * len(rows) + 1), layout="constrained")
    for colour, suite in enumerate(CHARTED):
        own = [(at, row["ratio"] - 1) for at, (name, row) in enumerate(rows) if name == suite]
        if own:
            axes.barh(*zip(*own), left=1, color=f"C{colour}", label=suite)
    axes.scatter([row["aim"] for _, row in rows], range(len(rows)), marker="|", color="black", label="aim", zorder=3)
    axes.set_yticks(range(len(rows)), [f"{row['name']} ({row['peer']})" for _, row in rows], fontsize=8)
    axes.set(xscale="log", ylim=(len(rows), -1), xlabel="rillet's speed, as a multiple of the fastest peer's")
    axes.set_xticks(ticks := [0.5, 1, 2, 4, 8, 16], [f"{tick:g}x" for tick in ticks])
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.legend(loc="lower right")
    figure.savefig(PAGE.with_suffix(".png"), dpi=90)


def main():
    results, text = json.loads(Path(sys.argv[1]).read_text()), PAGE.read_text()
    for suite, rows in results.items():
        marked = re.compile(f"(?<=<!-- {suite} -->\n).*?(?=<!-- end -->)", re.DOTALL)
        text = marked.sub(lambda _, rows=rows: table(rows) + "\n", text, count=1)
    PAGE.write_text(text)
    chart(results)


if __name__ == "__main__":
    main()
