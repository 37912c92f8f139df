#!/usr/bin/env python3
"""Draws decode speed against memory budget, from the files of `compare.py --memory M --json F`."""

import argparse
import json
from pathlib import Path

from matplotlib import pyplot


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, help="such as budgets.svg")
    parser.add_argument("reports", type=Path, nargs="+")
    args = parser.parse_args()
    speeds: dict[str, dict[float, float]] = {}
    for path in args.reports:
        report = json.loads(path.read_text())
        if not (limit := report["settings"]["memory"]):
            parser.error(f"{path} was measured without --memory")
        for engine, figures in report["medians"].items():
            speeds.setdefault(engine, {})[limit / 2**30] = figures["decode_tok_s"]

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "moestream"})
    figure, axes = pyplot.subplots(figsize=(7, 4), layout="constrained")
    for engine, points in speeds.items():
        budgets = sorted(points)
        axes.plot(budgets, [points[budget] for budget in budgets], marker="o", label=engine)
        for point in points.items():
            axes.annotate(f"{point[1]:.1f}", point, (0, 6), textcoords="offset points", ha="center")
    axes.margins(y=0.1)
    axes.set(xlabel="Memory limit, GiB", ylabel="Decode, tok/s", xlim=0, ylim=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(args.picture, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
