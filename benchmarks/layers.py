"""One recurrent layer against the other ways to run it on a CPU.

    python benchmarks/layers.py -o layers.json
    python benchmarks/layers.py --cells peephole gw.LSTM --shapes 35,20,650 --peers jax torch

Training is forward and backward from a random upstream gradient, with the gradients of the input and of all
weights. Each peer is first checked against our result, then timed at the best of its settings. The scan peer
needs a C++ compiler, and compiling it takes most of a first run; later runs find it in torch's cache.
"""

import argparse
import importlib.metadata
import json
import os
import platform
import re
import statistics
import sys
import time
from itertools import product
from pathlib import Path

import layers_torch
import numpy as np
import platformdirs
import torch
from layers_case import AGAINST_TORCH, EARLY, Case
from layers_table import MODES, markdown

SHAPES = [(100, 1, 64), (200, 8, 64), (50, 64, 128), (20, 20, 200), (100, 32, 256), (35, 20, 650)]
CELLS = [*layers_torch.STEPS, *AGAINST_TORCH]
PEERS = ["jax", "torchscript", "scan", "torch"]
PAUSE = 0.1  # idle threads spin for a while before they sleep, and would slow the next contender
TOLERANCE = 1e-4


def median_ms(job, seconds, runs=5):
    time.sleep(PAUSE)
    job()
    times, start = [], time.perf_counter()
    while len(times) < runs or time.perf_counter() - start < seconds:
        before = time.perf_counter()
        job()
        times.append(time.perf_counter() - before)
    return 1e3 * statistics.median(times)


def peak_gflops():
    """The best rate of torch's BLAS and of oneDNN: on some processors one is far behind the other."""

    def best_ms(n):
        a, b = torch.randn(2, n, n)
        jobs = [lambda: torch.mm(a, b)]
        if torch.backends.mkldnn.is_available():
            packed = torch.ops.mkldnn._reorder_linear_weight(b, n)
            jobs.append(lambda: torch.ops.mkldnn._linear_pointwise(a, packed, None, "none", [], ""))
        return min(median_ms(job, 0.3) for job in jobs)

    return max(2 * n**3 / best_ms(n) / 1e6 for n in (1024, 2048))


def checked(job):
    """The output and, in training, the input's gradient, over the first steps."""
    return [np.array(a.detach().numpy() if torch.is_tensor(a) else a)[:EARLY] for a in job(early=True)[:2]]


def peer_jobs(peer, case, unrolls):
    if peer == "jax":
        import layers_jax

        return layers_jax.jobs(case, unrolls)
    if peer == "torch":
        return {"default": case.module_job(case.torch_layer())}
    return {"torchscript": layers_torch.script_jobs, "scan": layers_torch.scan_jobs}[peer](case)


def time_peer(jobs, expected, seconds):
    for job in jobs.values():
        try:
            result = checked(job)
        except RuntimeError as error:
            return {"failed": " ".join(str(error).split())[:200]}
        for ours, theirs in zip(expected, result, strict=True):
            difference = np.linalg.norm(theirs - ours) / np.linalg.norm(ours)
            if not difference < TOLERANCE:
                return {"failed": f"its result differs from ours by {difference:.1e}, relative"}
    # The first run above and the one that median_ms leaves out are the two in which TorchScript optimises.
    best, *others = jobs
    if others:
        best = min(jobs, key=lambda setting: median_ms(jobs[setting], seconds / 4, runs=2))
    return {"ms": median_ms(jobs[best], seconds), "setting": best}


def measure(cell, shape, mode, options):
    case = Case(cell, shape, mode == "training", options.backend)
    ours = case.module_job(case.layer)
    expected = checked(ours)
    peers = {
        peer: time_peer(peer_jobs(peer, case, options.unroll), expected, options.seconds)
        for peer in options.peers
        if (peer == "torch") == (cell in AGAINST_TORCH)
    }
    ms = median_ms(ours, options.seconds)
    return {"cell": cell, "shape": shape, "mode": mode, "flop": case.flop, "ms": ms, "peers": peers}


def share_best_times(rows):
    """Two of our layers face torch's LSTM, whose time moves from minute to minute: it gets its better one."""
    timed = [row for row in rows if "ms" in row["peers"].get("torch", {})]
    for one, other in product(timed, timed):
        if len({(AGAINST_TORCH[row["cell"]], tuple(row["shape"]), row["mode"]) for row in (one, other)}) == 1:
            one["peers"]["torch"]["ms"] = min(row["peers"]["torch"]["ms"] for row in (one, other))


def processor():
    listing = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    return name[1] if name else platform.machine()


def parse_arguments():
    def shape(text):
        steps, batch, units = map(int, text.split(","))
        return steps, batch, units

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cells", nargs="+", choices=CELLS, default=CELLS)
    parser.add_argument("--shapes", nargs="+", type=shape, default=SHAPES, metavar="STEPS,BATCH,UNITS")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--unroll", nargs="+", type=int, default=[1, 2, 4, 8], help="JAX's settings to try")
    parser.add_argument("--threads", type=int, help="the cores to use (Linux); by default all")
    parser.add_argument("--seconds", type=float, default=0.3, help="the least time spent on each median")
    parser.add_argument("--backend", choices=["compiled", "eager"], default="compiled")
    parser.add_argument("-o", "--output", type=Path, help="a JSON file for the results")
    return parser.parse_args()


def main():
    options = parse_arguments()
    if options.threads:
        # JAX has no thread count to set: it takes every core that the process may use.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
        torch.set_num_threads(options.threads)
    os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", platformdirs.user_cache_dir("gatewright-benchmark"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    packages = ["gatewright", "torch", *(["jax"] if "jax" in options.peers else [])]
    results = {
        "processor": processor(),
        "threads": torch.get_num_threads(),
        "versions": {name: importlib.metadata.version(name) for name in packages},
        "backend": options.backend,
        "peak_gflops": peak_gflops(),
        "rows": [],
    }
    for case in product(options.cells, options.shapes, options.modes):
        results["rows"].append(row := measure(*case, options))
        share_best_times(results["rows"])
        print(*case, f"{row['ms']:.3g} ms", file=sys.stderr)
        if options.output:  # after every case, so that a stopped run keeps what it has
            options.output.write_text(json.dumps(results, indent=1) + "\n")
    print(markdown(results))


if __name__ == "__main__":
    main()
