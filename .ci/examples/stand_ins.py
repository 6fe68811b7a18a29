"""Writes small versions of the files that the examples name into the current folder."""

import re
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import gatewright as gw

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / "tests"), str(ROOT / "tests" / "metrics")]

from tiny_models import CELL_FILE, TINY, story  # noqa: E402

TEXTS = "my-texts/one.txt my-texts/two.txt book.txt new.txt test.txt ptb.train.txt ptb.valid.txt"
LINES = "english.txt candidates.txt references.txt first.txt second.txt"


def translated(text):
    return "".join(line[::-1] + "\n" for line in text.splitlines())


def main():
    files = {name: "Once upon a time\n" + story(400, seed) for seed, name in enumerate(TEXTS.split())}
    files |= {name: story(10, seed) for seed, name in enumerate(LINES.split())}
    for seed, (part, size) in enumerate({"train": 200, "valid": 10, "test": 10}.items()):
        files |= {f"{part}.en": story(size, seed), f"{part}.de": translated(story(size, seed))}
    pairs = list(zip(files["train.en"].splitlines(), files["train.de"].splitlines(), strict=True))
    files["pairs.tsv"] = "".join(f"{source}\t{target}\n" for source, target in pairs)
    files["names.txt"] = story(200).replace(" ", "")
    (coupled,) = re.findall(
        r"^class Coupled.*\n(?:(?: .*)?\n)+", (ROOT / "README.md").read_text("utf-8"), re.M
    )
    files["mine.py"] = f"{CELL_FILE}\n\n{coupled}"
    Path("my-texts").mkdir()
    for name, text in files.items():
        Path(name).write_text(text)
    for folder in ("examples", "benchmarks"):
        shutil.copytree(ROOT / folder, folder)

    gw.train("my-texts", "model", steps=4, **TINY)
    gw.train_translator(pairs, "en-de", steps=4, hidden=16, embedding=16)
    if find_spec("transformers"):
        from checkpoints import write_bert

        Path("tiny-bert").mkdir()
        write_bert(Path("tiny-bert"))


main()
