"""Draw the results of layers.py: python benchmarks/chart.py layers.json"""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean

import matplotlib
from layers_table import MODES, cells, speedups
from matplotlib.figure import Figure


def rival(results, cell):
    row = next(row for row in results["rows"] if row["cell"] == cell)
    if "torch" in row["peers"]:
        return "torch.nn.GRU" if cell == "gw.GRU" else "torch.nn.LSTM"
    return "best of " + ", ".join(row["peers"])


def draw(results):
    names = cells(results)
    figure = Figure(figsize=(9, 1.3 + 0.42 * len(names)), layout="constrained")
    panels = figure.subplots(1, len(MODES), sharex=True, sharey=True)
    for axes, mode, colour in zip(panels, MODES, ("#8db9e2", "#f2bd84"), strict=True):
        for position, cell in enumerate(names):
            if ratios := speedups(results, cell, mode):
                mean = geometric_mean(ratios)
                axes.barh(position, mean - 1, left=1, height=0.7, color=colour)
                axes.plot(ratios, [position + 0.22] * len(ratios), ".", color="#333333", markersize=4)
                axes.annotate(f"{mean:.1f}x", (mean, position), (3, 0), textcoords="offset points", size=9)
        axes.axvline(1, color="#666666", linewidth=0.8, linestyle="--")
        axes.set_title(mode.capitalize(), loc="left", size=11)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.use_sticky_edges = False
    panels[0].set_yticks(range(len(names)), [f"{cell}\nvs {rival(results, cell)}" for cell in names], size=8)
    panels[0].invert_yaxis()
    figure.supxlabel(
        "Times as fast as the fastest peer. Bars are geometric means, dots are single shapes; log scale.\n"
        f"{results['processor']}; threads: {results['threads']}",
        size=9,
    )
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parents[1] / "docs/benchmark.svg")
    options = parser.parse_args()
    # No date and fixed ids, so that the same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "gatewright"}):
        draw(json.loads(options.results.read_text())).savefig(options.output, metadata={"Date": None})
