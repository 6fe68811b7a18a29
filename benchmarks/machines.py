"""Where more machines stop making one training run faster.

    python benchmarks/machines.py

Times a step at the share of the batch that each rank would get, and a step of two real ranks on this machine.
The network's part is calculated: see docs/many-machines.md. It takes about a minute.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import torch

import gatewright as gw
from gatewright.text import PairOptions, read_pairs
from gatewright.training.events import Started, Stepped

COLLECTIVES = 4  # in a step: the gradients, which of them were used, the loss, and whether to stop
WORTH = 1.2  # the least speed-up for which more ranks are taken
BRIEF = {"steps": 12, "validations": 1, "device": "cpu"}
TEXT = {"valid_tokens": 64, "sample_length": 0, "cell": "mogrifier(rounds=2)"}
MODELS = {
    "Characters, 320 units": ("shakespeare", 48, TEXT | {"tokens": "char", "hidden": 320}),
    "Words, 256 units": ("ptb", 48, TEXT | {"tokens": "whitespace", "hidden": 256, "sparse": False}),
    "`ptb-medium`": ("ptb", 20, TEXT | {"preset": "ptb-medium", "cell": "lstm", "steps": 5}),
    "Translator, 160 units": (
        None,
        64,
        {"tokens": "word", "vocabulary": 4096, "hidden": 160, "valid_pairs": 1},
    ),
}


@cache
def pairs():
    read = read_pairs("multi30k", PairOptions(), "train")
    return list(zip(read.sources, read.targets, strict=True))[:10_000]


def time_steps(name, batch):
    """The median seconds of a step after the first, and the gradient's bytes. None on other ranks than 0."""
    data, _, settings = MODELS[name]
    moments, sizes = [], []

    def note(event):
        if isinstance(event, Started):
            sizes.append(4 * event.parameters)
        elif isinstance(event, Stepped):
            moments.append(time.perf_counter())

    train = gw.train if data else gw.train_translator
    with tempfile.TemporaryDirectory() as folder:
        train(data or pairs(), folder, batch=batch, callback=note, **BRIEF | settings)
    return (statistics.median(np.diff(moments)), sizes[0]) if moments else None


def two_ranks(threads):
    """Each model's step under torchrun."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    place = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    loopback = {
        "OMP_NUM_THREADS": str(threads),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    line = [sys.executable, "-m", "torch.distributed.run", *place, __file__]
    return json.loads(
        subprocess.run(line, env=os.environ | loopback, stdout=subprocess.PIPE, check=True).stdout
    )


def calculated(found, ranks, gigabits, latency):
    """The seconds of a step with a ring of so many ranks."""
    rows = list(found["seconds"])
    computing = np.interp(-(-rows[-1] // ranks), rows, list(found["seconds"].values()))
    if ranks == 1:
        return computing
    handling = max(0, found["two_ranks"] - found["seconds"][rows[-1] // 2])
    sending = found["bytes"] / ranks / (gigabits * 1e9 / 8) + COLLECTIVES * latency
    return computing + handling + 2 * (ranks - 1) * sending


def last_useful(found, *network):
    """The fewest ranks, in powers of two, that more ranks cannot clearly beat, and their speed-up."""
    counts = [2**power for power in range(max(found["seconds"]).bit_length())]
    seconds = {ranks: calculated(found, ranks, *network) for ranks in counts}
    ranks = next(ranks for ranks in counts if seconds[ranks] < WORTH * min(seconds.values()))
    return ranks, seconds[1] / seconds[ranks]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--threads", type=int, default=max(1, torch.get_num_threads() // 2), help="for each rank"
    )
    parser.add_argument("--gigabits", type=float, nargs="+", default=[1, 10, 100], help="the links' speeds")
    parser.add_argument("--latency", type=float, default=50e-6, help="seconds for one message")
    parser.add_argument("-o", "--output", type=Path, help="a JSON file for the measurements")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    results = {}
    for name, (_, batch, _) in MODELS.items():
        timed = {rows: time_steps(name, rows) for rows in (1, batch // 8, batch // 2, batch)}
        results[name] = {"bytes": timed[1][1], "seconds": {rows: each[0] for rows, each in timed.items()}}
    for name, (seconds, _) in two_ranks(options.threads).items():
        results[name]["two_ranks"] = seconds
    if options.output:
        options.output.write_text(json.dumps(results, indent=1) + "\n")

    print("| Model | Batch | Gradient, MB | Step, ms | Half the rows | An eighth | One row | Two ranks |")
    print("|---" + "|--:" * 7 + "|")
    for name, found in results.items():
        times = [f"{1e3 * each:.1f}" for each in (*reversed(found["seconds"].values()), found["two_ranks"])]
        print(f"| {name} | {MODELS[name][1]} | {found['bytes'] / 1e6:.1f} | {' | '.join(times)} |")
    print(f"\n| Model | {' | '.join(f'{speed:g} Gbit/s' for speed in options.gigabits)} |")
    print("|---" + "|--:" * len(options.gigabits) + "|")
    for name, found in results.items():
        limits = (last_useful(found, speed, options.latency) for speed in options.gigabits)
        print(f"| {name} | {' | '.join(f'{ranks} ({gain:.1f}x)' for ranks, gain in limits)} |")


if __name__ == "__main__":
    if "RANK" not in os.environ:
        main()
    elif all((steps := {name: time_steps(name, MODELS[name][1]) for name in MODELS}).values()):
        print(json.dumps(steps))
