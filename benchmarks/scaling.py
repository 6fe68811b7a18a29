"""Time and memory of each kind of job at a usual size and at ten times that. Fails if either grows faster.

    python benchmarks/scaling.py [--only PATTERN]

Each figure is from a process of its own, after a warm-up, without start-up. Memory is the peak of what the
job adds. The models have had one step of training. Needs Linux with glibc.
"""

import argparse
import ctypes
import multiprocessing
import os
import re
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

import gatewright as gw
from gatewright import text as texts

Job = Callable[[], object]

# Ten times, with room for caches that a larger job outgrows, and for the noise in small figures.
MOST_GROWTH, SPARE_SECONDS, SPARE_MEGABYTES = 15, 0.1, 50
QUICK = {"overwrite": True, "validations": 1, "steps": 1}


def words(count: int, vocabulary: int = 10_000, seed: int = 0) -> list[str]:
    """Made-up words whose frequencies fall as real ones do."""
    ranks = (vocabulary ** np.random.default_rng(seed).random(count)).astype(int)
    letters = str.maketrans("0123456789", "etaoinshrd")
    return [str(rank * 7919 % 1_000_003).translate(letters) for rank in ranks.tolist()]


def sentences(count: int, length: int = 10, seed: int = 0) -> list[str]:
    every = words(count * length, seed=seed)
    return [" ".join(every[start : start + length]) for start in range(0, len(every), length)]


def saved(name: str, lines: list[str]) -> Path:
    Path(name).write_text("\n".join(lines) + "\n", "utf-8")
    return Path(name)


def train(text: object, **settings: object) -> gw.LanguageModel:
    fixed = {"hidden": 128, "batch": 16, "unroll": 32, "valid_tokens": 500, "sample_length": 0}
    return gw.train(text, "model", **QUICK | fixed | settings)


def model(**settings: object) -> gw.LanguageModel:
    return train(saved("text.txt", sentences(500)), tokens="char", **settings)


def translator(pairs: object = None) -> gw.Translator:
    pairs = pairs or zip(sentences(500), sentences(500, seed=1), strict=True)
    return gw.train_translator(pairs, "translator", hidden=64, batch=16, valid_pairs=4, **QUICK)


def job(function: Callable[..., object], *arguments: object, **options: object) -> Job:
    """The arguments are made now, and only the call is measured."""
    return lambda: function(*arguments, **options)


def chinese_line(size: int) -> Job:
    ranks = (3000 ** np.random.default_rng(0).random(size)).astype(int)
    return job(train, saved("line.txt", ["".join(map(chr, (0x4E00 + ranks).tolist()))]))


def many_files(size: int) -> Job:
    Path(f"{size}").mkdir()
    for number, line in enumerate(sentences(size, 50)):
        saved(f"{size}/{number}.txt", [line])
    return job(train, f"{size}", tokens="char")


def many_pairs(size: int) -> Job:
    rows = map(",".join, zip(sentences(size), sentences(size, seed=1), strict=True))
    return job(translator, saved("pairs.csv", ["en,de", *rows]))


def large_vocabulary(size: int) -> Job:
    path = saved("words.txt", [f"w{number} w{number // 2}" for number in range(size)])
    return lambda: train(path, tokens="whitespace", steps=10).generate(length=100)


def large_model(size: int) -> Job:
    hidden = round((size / 4) ** 0.5)
    return lambda: (model(hidden=hidden, embedding=8, steps=3), gw.load("model").generate(length=100))


def vectors_file(size: int) -> Job:
    tokenizer = texts.train_tokenizer(texts.Text.of(" ".join(words(size))), texts.TokenSettings("word"))
    return job(texts.load_vectors, saved("v.txt", [word + " 0.25" * 100 for word in words(size)]), tokenizer)


def long_sequence(size: int) -> Job:
    layer, x = gw.LSTM(128, 128), torch.randn(size, 16, 128)
    return lambda: layer(x)[0].sum().backward()


def characters(size: int) -> str:
    return " ".join(words(size // 4))[:size]


# A label, the usual size, and what makes the job for a size.
CASES: list[tuple[str, int, Callable[[int], Job]]] = [
    ("train: characters in one line", 2_000_000, lambda n: job(train, saved("a.txt", [characters(n)]))),
    ("train: Chinese characters in one line", 1_000_000, chinese_line),
    ("train: items", 100_000, lambda n: job(train, saved("a.txt", sentences(n, 2)), lines=True)),
    ("train: files", 2000, many_files),
    ("train-translator: pairs", 20_000, many_pairs),
    ("train and generate: vocabulary", 30_000, large_vocabulary),
    ("train, load and generate: weights", 2_000_000, large_model),
    ("read vectors: words", 40_000, vectors_file),
    ("layer, forward and backward: steps", 500, long_sequence),
    ("generate: characters in the prompt", 10_000, lambda n: job(model().generate, characters(n))),
    ("generate: length", 10_000, lambda n: job(model().generate, length=n, top_p=0.9, stop="never")),
    ("generate: samples", 100, lambda n: job(model().generate, samples=n)),
    ("generate: beam", 100, lambda n: job(model().generate, beam=n, samples=n, length=100)),
    ("generate: length, with a beam of 5", 1000, lambda n: job(model().generate, beam=5, length=n)),
    ("evaluate: characters", 100_000, lambda n: job(model().evaluate, saved("a.txt", [characters(n)]))),
    ("translate: lines", 100, lambda n: job(translator().translate, sentences(n))),
    ("translate: words in a line", 20, lambda n: job(translator().translate, sentences(5, n))),
    ("translate: beam", 5, lambda n: job(translator().translate, sentences(100), beam=n)),
    ("score: lines", 5000, lambda n: job(gw.score, sentences(n), sentences(n, seed=1))),
    ("score: words in one line", 20_000, lambda n: job(gw.score, sentences(1, n), sentences(1, n, 1))),
]


def megabytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def measure(case: int, size: int) -> tuple[float, float]:
    warnings.filterwarnings("ignore", ".*cut at the length limit")  # A model this young ends no sentence.
    _, usual, make = CASES[case]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        make(usual // 5)()
        work = make(size)
        ctypes.CDLL(None).malloc_trim(0)  # Or the job would reuse, uncounted, what the warm-up freed.
        Path("/proc/self/clear_refs").write_text("5")  # Starts the peak afresh.
        held, start = megabytes("VmRSS"), time.process_time()
        work()
        return time.process_time() - start, megabytes("VmHWM") - held


def main(only: str) -> None:
    torch.set_num_threads(1)  # Then the processor's time is the job's, with no threads that wait in it.
    fork, too_fast = multiprocessing.get_context("fork"), []
    print("| Job | Usual size | s | s at ten times | Ratio | MB | MB at ten times |\n|---" + "|--:" * 6 + "|")
    for case, (label, usual, _) in enumerate(CASES):
        if not re.search(only, label):
            continue
        figures = []
        for size in (usual, 10 * usual):
            with ProcessPoolExecutor(1, fork) as process:
                figures += process.submit(measure, case, size).result()
        seconds, memory, more_seconds, more_memory = figures
        print(
            f"| {label} | {usual:,} | {seconds:.2f} | {more_seconds:.2f} | {more_seconds / seconds:.1f} "
            f"| {memory:,.0f} | {more_memory:,.0f} |",
            flush=True,
        )
        slower = more_seconds > MOST_GROWTH * seconds + SPARE_SECONDS
        if slower or more_memory > MOST_GROWTH * memory + SPARE_MEGABYTES:
            too_fast.append(label)
    if too_fast:
        sys.exit(f"These grow faster than the job: {'; '.join(too_fast)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression for the rows' labels")
    main(parser.parse_args().only)
