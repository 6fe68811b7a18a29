"""Language models: training speed, quality for a time budget, and memory.

    python benchmarks/language.py unit speed
    python benchmarks/language.py ptb-short ptb-long shakespeare memory -o language.json

Budgets are in the unit U: one Penn Treebank epoch of ptb-small in plain PyTorch on this machine. The
quality runs use the command line with only --tokens and --minutes, and start with an empty kernel cache.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import torch
from torch import nn

import gatewright as gw
from gatewright.text import TokenSettings, encode_text, read_text, train_tokenizer
from gatewright.training.events import Stepped

BATCH, UNROLL, WIDTH = 20, 20, 200
STEPS, ROUNDS = 40, 5
MEMORY_MODEL = ["--hidden", 256, "--embedding", 64, "--batch", 32, "--unroll", 48, "--vocabulary", 2000]


@cache
def treebank():
    text = read_text("ptb")
    return encode_text(text, train_tokenizer(text, TokenSettings("whitespace")))


class Plain:
    """ptb-small as one would write it in PyTorch."""

    def __init__(self):
        ids = torch.from_numpy(treebank().read())
        self.rows = ids[: len(ids) // BATCH * BATCH].view(BATCH, -1).T.contiguous()
        words = len(treebank().counts)
        self.model = nn.ModuleList(
            [nn.Embedding(words, WIDTH), nn.LSTM(WIDTH, WIDTH, 2), nn.Linear(WIDTH, words)]
        )
        for weight in self.model.parameters():
            nn.init.uniform_(weight, -0.1, 0.1)
        self.optimizer = torch.optim.SGD(self.model.parameters(), 1.0)
        self.state, self.at = None, 0
        self.tokens_per_second(5)

    def tokens_per_second(self, steps=STEPS):
        embedding, lstm, output = self.model
        start = time.perf_counter()
        for _ in range(steps):
            window = self.rows[self.at : self.at + UNROLL + 1]
            y, state = lstm(embedding(window[:-1]), self.state)
            loss = nn.functional.cross_entropy(output(y).flatten(0, 1), window[1:].flatten())
            self.optimizer.zero_grad()
            (loss * UNROLL).backward()
            nn.utils.clip_grad_norm_(self.model.parameters(), 5.0)
            self.optimizer.step()
            self.state, self.at = tuple(part.detach() for part in state), self.at + UNROLL
        return steps * BATCH * UNROLL / (time.perf_counter() - start)


@cache
def unit_seconds():
    plain = Plain()
    return len(treebank()) / statistics.median(plain.tokens_per_second() for _ in range(ROUNDS))


def unit(options, folder):
    return {"seconds": unit_seconds()}


def speed(options, folder):
    """Rounds of the two loops take turns. Ours is the whole of `gw.train` between two of its callbacks."""
    plain, theirs, ours, resumed = Plain(), [], [], None

    def take_turns(event):
        nonlocal resumed
        if isinstance(event, Stepped) and event.step % STEPS == 0:
            if resumed is not None:
                ours.append(STEPS * event.tokens / (time.perf_counter() - resumed))
                theirs.append(plain.tokens_per_second())
            resumed = time.perf_counter()

    brief = {"steps": STEPS * (ROUNDS + 1), "validations": 1, "valid_tokens": 1024, "sample_length": 0}
    gw.train("ptb", folder / "model", preset="ptb-small", callback=take_turns, **brief)
    rates = {"gatewright": statistics.median(ours), "pytorch": statistics.median(theirs)}
    return rates | {"ratio": rates["gatewright"] / rates["pytorch"]}


def command(folder, *arguments):
    """Runs gatewright. Returns what it printed, its seconds, and its peak resident memory in MB."""
    line = [sys.executable, "-m", "gatewright", *map(str, arguments), "--json"]
    environment = os.environ | {"GATEWRIGHT_CACHE": str(folder / "kernels")}
    start = time.perf_counter()
    with subprocess.Popen(line, stdout=subprocess.PIPE, env=environment) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(line)} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return json.loads(printed), time.perf_counter() - start, peak


def quality(data, tokens, units, parts, options, folder):
    allowed, model = units * (options.unit or unit_seconds()), folder / "model"
    _, seconds, _ = command(folder, "train", data, "-o", model, "--tokens", tokens, "--minutes", allowed / 60)
    figures = {part: command(folder, "evaluate", model, f"{data}:{part}")[0] for part in parts}
    settings = json.loads((model / "settings.json").read_text())
    return {"allowed_seconds": allowed, "seconds": seconds, **figures, "settings": settings}


def memory(options, folder):
    """The same model and steps on 5 MB and on 500 MB of Shakespeare's lines in random order."""
    lines, peaks = [f"{line}\n" for line in read_text("shakespeare").lines()], {}
    for megabytes in (5, 500):
        path, choose = folder / f"{megabytes}.txt", random.Random(0).choices
        with path.open("w") as file:
            while file.tell() < megabytes * 1e6:
                file.write("".join(choose(lines, k=10_000)))
        work = folder / str(megabytes)
        flags = ["--tokens", options.memory_tokens, "--steps", 200, "--validations", 1, *MEMORY_MODEL]
        _, seconds, peak = command(work, "train", path, "-o", work / "model", *flags)
        peaks[f"{megabytes} MB of text"] = {"peak_megabytes": peak, "seconds": seconds}
    return peaks


JOBS = {
    "unit": unit,
    "speed": speed,
    "ptb-short": partial(quality, "ptb", "whitespace", 0.65, ["valid", "test"]),
    "ptb-long": partial(quality, "ptb", "whitespace", 4, ["valid", "test"]),
    "shakespeare": partial(quality, "shakespeare", "char", 1, ["valid"]),
    "memory": memory,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    parser.add_argument("--unit", type=float, metavar="SECONDS", help="U, if it is already measured")
    parser.add_argument("--memory-tokens", default="bpe", help="the kind of token in the memory check")
    parser.add_argument("-o", "--output", type=Path, help="a JSON file for the results")
    options = parser.parse_args()
    results = {"threads": torch.get_num_threads(), "torch": torch.__version__}
    for job in options.jobs:
        with tempfile.TemporaryDirectory() as folder:
            results[job] = JOBS[job](options, Path(folder))
        print(job, json.dumps(results[job]), flush=True)
        if options.output:
            options.output.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
