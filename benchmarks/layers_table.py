"""The layer benchmark's results as ratios and as Markdown. As a script, it prints a saved run again."""

import json
import sys
from pathlib import Path
from statistics import geometric_mean

MODES = ("training", "inference")


def fastest_peer(row):
    """The name and milliseconds of the fastest peer that gave the right result, if any did."""
    times = {name: peer["ms"] for name, peer in row["peers"].items() if "ms" in peer}
    return min(times.items(), key=lambda item: item[1], default=None)


def speedups(results, cell, mode):
    rows = [row for row in results["rows"] if (row["cell"], row["mode"]) == (cell, mode)]
    return [peer[1] / row["ms"] for row in rows if (peer := fastest_peer(row))]


def cells(results):
    return list(dict.fromkeys(row["cell"] for row in results["rows"]))


def table(header, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])


def summary(results):
    def entry(ratios):
        return f"{geometric_mean(ratios):.2f}x ({min(ratios):.2f}x)" if ratios else ""

    rows = [[cell, *(entry(speedups(results, cell, mode)) for mode in MODES)] for cell in cells(results)]
    return table(["Layer", *(f"{mode.capitalize()}: geometric mean (lowest)" for mode in MODES)], rows)


def detail(results, mode):
    rows = {(row["cell"], tuple(row["shape"])): row for row in results["rows"] if row["mode"] == mode}
    shapes = list(dict.fromkeys(shape for _, shape in rows))

    def entry(row):
        if row is None:
            return ""
        best = fastest_peer(row)
        ratio = f"{best[1] / row['ms']:.2f}x {best[0]}, " if best else ""
        return f"{row['ms']:.3g} ms, {ratio}{row['flop'] / row['ms'] / 1e6 / results['peak_gflops']:.0%}"

    lines = [[cell, *(entry(rows.get((cell, shape))) for shape in shapes)] for cell in cells(results)]
    return table([mode.capitalize(), *(", ".join(map(str, shape)) for shape in shapes)], lines)


def markdown(results):
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    setting = (
        f"{results['processor']}; threads: {results['threads']}; float32; {versions}. "
        f"Matrix-product peak: {results['peak_gflops']:.0f} GFLOP/s. "
        "For each shape (steps, batch, units): our time, the speed-up over the fastest peer, and the share "
        "of the peak."
    )
    modes = [mode for mode in MODES if any(row["mode"] == mode for row in results["rows"])]
    failures = [
        f"- {name} failed on {row['cell']} {row['mode']} at {row['shape']}: {peer['failed']}"
        for row in results["rows"]
        for name, peer in row["peers"].items()
        if "failed" in peer
    ]
    parts = [setting, summary(results), *(detail(results, mode) for mode in modes), "\n".join(failures)]
    return "\n\n".join(filter(None, parts))


if __name__ == "__main__":
    print(markdown(json.loads(Path(sys.argv[1]).read_text())))
