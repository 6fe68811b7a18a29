"""Training one layer on a GPU, against the eager loop, a compiled loop in a CUDA graph, and cuDNN's LSTM.

    python benchmarks/gpu.py -o gpu.json
    python benchmarks/gpu.py --cells peephole --shapes 100,32,256 --precisions ieee

All contenders get the same precision. Other processes first fill the compilers' caches, then one process does
the timing. It starts no new case after --minutes, and says which it left out.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import time
from itertools import product
from pathlib import Path

import layers_torch
import torch
from layers import SHAPES as CPU_SHAPES
from layers_case import Case

SHAPES = [*CPU_SHAPES, (256, 64, 512), (1024, 16, 256)]
CELLS = ["peephole", "elstm", "coupled", "layernorm"]
TOLERANCES = {"tf32": 5e-2, "ieee": 1e-3}
COLUMNS = ["ours", "ours in a graph", "eager", "compiled graph", "cuDNN LSTM"]
DEVICE = "cuda"


def python_loop(step):
    def loop(inputs, state, w):
        outputs = []
        # States that always need gradients spare the compiled step a second variant.
        state = [s.requires_grad_() for s in state]
        for a in inputs.unbind(0):
            state = step(a, state, w)
            outputs.append(state[0])
        return torch.stack(outputs)

    return loop


def as_graph(job):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        job()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        job()
    return graph.replay


def jobs_of(cell, shape, precision):
    torch.backends.cuda.matmul.fp32_precision = torch.backends.cudnn.rnn.fp32_precision = precision
    torch.compiler.reset()
    with torch.device(DEVICE):
        case, lstm = Case(cell, shape, True, "compiled"), torch.nn.LSTM(shape[2], shape[2])
    step = layers_torch.STEPS[cell]
    eager, compiled = (
        layers_torch.job(case, layers_torch.whole_layer(case, python_loop(one)), contiguous=True)
        for one in (step, torch.compile(step, fullgraph=True, dynamic=False))
    )
    return case.module_job(case.layer), eager, compiled, case.module_job(lstm)


def fill_caches(case):
    cell, (_, batch, units), precision = case
    ours, _, compiled, _ = jobs_of(cell, (2, batch, units), precision)
    ours()
    compiled()


def median_ms(job, seconds=0.1):
    """By the host's clock, so that the time to launch counts."""
    job()
    times = []
    while len(times) < 2 or sum(times) < seconds:
        torch.cuda.synchronize()
        start = time.perf_counter()
        job()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def measure(cell, shape, precision):
    ours, eager, compiled, cudnn = jobs_of(cell, shape, precision)
    # The input's gradient from the first steps only: the layer-norm cell is chaotic.
    found, expected = (job(early=True)[1] for job in (ours, eager))
    error = float((found - expected).norm() / expected.norm())
    jobs = [ours, as_graph(ours), eager, as_graph(compiled), cudnn]
    times = dict(zip(COLUMNS, map(median_ms, jobs), strict=True))
    return {"cell": cell, "shape": shape, "precision": precision, "error": error, "ms": times}


def ratios(row):
    ms = row["ms"]
    return [ms["eager"] / ms["ours"], ms["compiled graph"] / ms["ours"], ms["ours"] / ms["cuDNN LSTM"]]


def print_table(rows):
    names = ["Precision", "Cell", "Shape", *(f"{name}, ms" for name in COLUMNS)]
    names += ["Speed over eager", "Speed over compiled graph", "Time over cuDNN's"]
    print("|", " | ".join(names), "|\n|" + " --- |" * len(names))
    for row in rows:
        right = row["error"] < TOLERANCES[row["precision"]]
        figures = [f"{number:.3g}" if right else "wrong" for number in (*row["ms"].values(), *ratios(row))]
        print("|", " | ".join([row["precision"], row["cell"], str(row["shape"]), *figures]), "|")
    for precision in dict.fromkeys(row["precision"] for row in rows):
        columns = zip(*(ratios(row) for row in rows if row["precision"] == precision), strict=True)
        means = [f"{statistics.geometric_mean(column):.2f}" for column in columns]
        print("|", " | ".join([precision, "geometric mean", *[""] * (1 + len(COLUMNS)), *means]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cells", nargs="+", default=CELLS, choices=list(layers_torch.STEPS))
    parser.add_argument("--shapes", nargs="+", default=SHAPES, type=lambda s: tuple(map(int, s.split(","))))
    parser.add_argument("--precisions", nargs="+", default=list(TOLERANCES), choices=list(TOLERANCES))
    parser.add_argument("--minutes", type=float, default=7)
    parser.add_argument("-o", "--out", type=Path)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs an NVIDIA GPU.")
    deadline = time.monotonic() + 60 * options.minutes
    cases = [(c, s, p) for p, c, s in product(options.precisions, options.cells, options.shapes)]
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool(min(len(cases), os.cpu_count(), 16)) as pool:
        pool.map_async(fill_caches, cases, chunksize=1).wait(25 * options.minutes)
    rows = []
    for case in cases:
        if time.monotonic() > deadline:
            print("Out of time, so left out:", *case, file=sys.stderr)
            continue
        rows.append(measure(*case))
        print(rows[-1], file=sys.stderr)
        if options.out:
            options.out.write_text(json.dumps(rows, indent=1))
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print_table(rows)


if __name__ == "__main__":
    main()
