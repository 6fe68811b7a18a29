"""Seconds and peak memory of each command and Python call, in a new process, on a small and a large input.

    python benchmarks/everything.py {commands,python} [--only PATTERN] [--work FOLDER]

GATEWRIGHT_DATA must hold grimm/, books/11-0.txt (Project Gutenberg) and tatoeba/cmn.txt (manythings.org).
Kernels come from the cache, so the first run on a machine is slower. Later rows use the models of earlier
ones: to run a few rows with --only, give the --work folder of a whole run. Needs Linux.
"""

import argparse
import multiprocessing
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BERTSCORE = "distilbert-base-uncased"
SIZES = {
    "small": {"pairs": 2000, "lines": 100, "few": 10, "length": 200, "steps": 20, "width": 64},
    "large": {"pairs": 29_000, "lines": 5000, "few": 1000, "length": 100_000, "steps": 200, "width": 512},
}
TEXTS = {"small": "books/11-0.txt", "large": "grimm"}

# A row is a label and its work. One with no {field} has no large input. The order is that of their needs.
COMMANDS = {
    "--help": "--help",
    "cells": "cells",
    "check": "check lstm",
    "demo --minutes 0.1": "demo --minutes 0.1 -o demo --overwrite",
    "train --epochs 1": "train {text} -o {size}/model --epochs 1 --overwrite",
    "generate": "generate {size}/model --length {length} --seed 0",
    "generate --beam 5": "generate {size}/model --length {steps}0 --beam 5",
    "evaluate": "evaluate {size}/model {text}",
    "export": "export {size}/model -o {size}/onnx --overwrite",
    "train-translator --epochs 1": "train-translator {size}/pairs.tsv -o {size}/translator "
    "--epochs 1 --overwrite",
    "translate": "translate {size}/translator {size}/lines.txt",
    "evaluate, a translator": "evaluate {size}/translator {size}/few.tsv",
    "export, a translator": "export {size}/translator -o {size}/translator-onnx --overwrite",
    "score": "score {size}/candidates.txt {size}/references.txt",
    "score --metric bertscore": "score {size}/few-candidates.txt {size}/few-references.txt "
    f"--metric bertscore --bertscore-model {BERTSCORE}",
    "compare": "compare {text} --cells lstm,gru --seeds 2 --lr 0.005 --steps {steps} --metric chrf "
    "-o {size}/study --overwrite",
    "reproduce": "reproduce elstm --part small --quick --seeds 1 --steps 10 -o paper --overwrite",
}
CALLS = {
    "import torch, for comparison": "import torch",
    "import gatewright": "",
    "Recurrent, forward and backward": "import torch; x = torch.randn({steps}, 32, {width}); "
    "gw.Recurrent('elstm', {width}, {width})(x)[0].sum().backward()",
    "LSTM, forward and backward": "import torch; x = torch.randn({steps}, 32, {width}); "
    "gw.LSTM({width}, {width})(x)[0].sum().backward()",
    "check": "gw.check('lstm', {width}, {width})",
    "train": "gw.train({text}, '{size}/model', epochs=1, overwrite=True)",
    "load": "gw.load('{size}/model')",
    "model.generate": "gw.load('{size}/model').generate(length={length}, seed=0)",
    "model.stream": "list(gw.load('{size}/model').stream(length={length}, seed=0))",
    "model.evaluate": "gw.load('{size}/model').evaluate({text})",
    "model.score": "gw.load('{size}/model').score(Path({text}))",
    "export": "gw.export('{size}/model', '{size}/onnx', overwrite=True)",
    "train_translator": "gw.train_translator('{size}/pairs.tsv', '{size}/translator', "
    "epochs=1, overwrite=True)",
    "model.translate": "gw.load('{size}/translator').translate(Path('{size}/lines.txt'))",
    "score": "gw.score('{size}/candidates.txt', '{size}/references.txt')",
    "compare": "gw.compare({text}, '{size}/study', cells='lstm,gru', seeds=2, lr=0.005, steps={steps}, "
    "metrics='chrf', overwrite=True)",
}


def write_inputs(data: Path, folder: Path, size: dict[str, int]) -> None:
    """Evenly spread pairs of Tatoeba. A sentence's neighbour there, which begins alike, is its candidate."""
    from gatewright.text import read_pairs

    every = read_pairs(data / "tatoeba/cmn.txt")
    rows = [f"{source}\t{target}" for source, target in zip(every.sources, every.targets, strict=True)]
    neighbours = every.sources[1:] + every.sources[:1]
    files = {
        "pairs.tsv": (rows, "pairs"),
        "few.tsv": (rows, "few"),
        "lines.txt": (every.sources, "lines"),
        "references.txt": (every.sources, "pairs"),
        "candidates.txt": (neighbours, "pairs"),
        "few-references.txt": (every.sources, "few"),
        "few-candidates.txt": (neighbours, "few"),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, (lines, count) in files.items():
        chosen = (lines[place * len(lines) // size[count]] for place in range(size[count]))
        (folder / name).write_text("\n".join(chosen) + "\n", "utf-8")


def measure(arguments: list[str], folder: Path) -> list[str]:
    """The seconds on the clock and on the processor, and the peak of resident megabytes."""
    with tempfile.TemporaryFile() as said:
        start = time.perf_counter()
        child = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=said, stderr=said)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            said.seek(0)
            sys.exit(f"{shlex.join(arguments)} failed:\n{said.read()[-2000:].decode(errors='replace')}")
    return [f"{seconds:.2f}", f"{usage.ru_utime + usage.ru_stime:.2f}", f"{usage.ru_maxrss / 1024:,.0f}"]


def print_table(part: str, only: str, folder: Path) -> None:
    data = Path(os.environ["GATEWRIGHT_DATA"]).resolve()
    for name, size in SIZES.items():
        # A child's peak starts from its parent's, so this process must stay small.
        writer = multiprocessing.Process(target=write_inputs, args=(data, folder / name, size))
        writer.start()
        writer.join()
        if writer.exitcode:
            sys.exit(writer.exitcode)
    print(
        f"| {'Command' if part == 'commands' else 'Call'} | Small, s | CPU s | MB | Large, s | CPU s | MB |"
    )
    print("|---" + "|--:" * 6 + "|")
    for label, work in (COMMANDS if part == "commands" else CALLS).items():
        if not re.search(only, label):
            continue
        cells = []
        for name, size in list(SIZES.items())[: 2 if "{" in work else 1]:
            filled = work.format(size=name, text=repr(str(data / TEXTS[name])), **size)
            if part == "commands":
                cells += measure(["-m", "gatewright", *shlex.split(filled)], folder)
            else:
                cells += measure(
                    ["-c", f"import gatewright as gw; from pathlib import Path; {filled}"], folder
                )
        code, comma, words = label.partition(", ")
        print(f"| `{code}`{comma}{words} |", " | ".join(cells + [""] * (6 - len(cells))), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["commands", "python"])
    parser.add_argument("--only", default="", help="a regular expression for the rows' labels")
    parser.add_argument("--work", type=Path, help="keep inputs and models here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print_table(options.part, options.only, options.work or Path(scratch))
