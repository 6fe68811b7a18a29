"""Every reader, through its command and its Python call, on files as people save them."""

import io
import json
import math
import os
import re
import shutil
import sys
import threading
import unicodedata
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import pytest

import gatewright as gw
from gatewright.cli.app import run
from gatewright.text import ReadOptions, read_pairs, read_sentences, read_text

ENGLISH = ["The café is shut.", "Zoë is late.", "Where is André?", "The owl sees a cat.", "It is cold."]
GERMAN = ["Das Café ist zu.", "Zoë ist spät.", "Wo ist André?", "Die Eule sieht es.", "Es ist kühl."]
TINY = {"steps": 1, "hidden": 8, "batch": 2, "validations": 1, "tokens": "char"}
LANGUAGE = TINY | {"unroll": 4, "sample_length": 0}
TRANSLATOR = TINY | {"encoder_blocks": 1, "decoder_blocks": 1, "valid_pairs": 1}

TEXT = "".join(f"{line}\n" for line in GERMAN)
TABLE = "en,de\n" + "".join(f"{a},{b}\n" for a, b in zip(ENGLISH, GERMAN, strict=True))
RECORDS = "".join(json.dumps({"de": line}, ensure_ascii=False) + "\n" for line in GERMAN)
VECTORS = "é 1 2\nü 3 4\ns -1 0.5\n"
SETTINGS = 'seed = 3\nlr = 0.02\nsample_prompt = "Café"\n'

# Edits of the text, in the order in which they can be combined.
TABLE_EDITS = {
    "a title": lambda text: "Phrases\n\n" + text,
    "a title with commas": lambda text: "Phrases, unit 2\nExported, 2024, May\n" + text,
    "semicolons": lambda text: text.replace(",", ";"),
}
EDITS = {
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text),
    "blank lines at the end": lambda text: text + "\n \n\n",
    "no last newline": lambda text: text[:-1],
    "CRLF": lambda text: text.replace("\n", "\r\n"),
}
MARKED = ("utf-16-le", "utf-8", "utf-16-be")
DOCUMENTS = {"PDF": b"%PDF-1.7\n", "Word": b"PK\x03\x04\x14\0\x06\0"}


def at_once(text, edits):
    for edit in edits.values():
        text = edit(text)
    return {"all edits": ("\ufeff" + text).encode(MARKED[0])}


def one_by_one(text, edits):
    edited = {way: edit(text).encode() for way, edit in edits.items()}
    return edited | {encoding: ("\ufeff" + text).encode(encoding) for encoding in MARKED}


class Reader(NamedTuple):
    """A clean file, the command that reads it at FILE, and the Python call that does the same."""

    name: str
    clean: str
    command: str
    call: object = None


def train(text, **options):
    gw.train(text, "out", **LANGUAGE, **options)


def train_translator(pairs, **options):
    gw.train_translator(pairs, "out", **TRANSLATOR, **options)


TRANSLATE = "translate translator --n-best 1 --beam 1"
# fmt: off
READERS = {
    "text": Reader("a.txt", TEXT, "train FILE", train),
    "folder": Reader("a.txt", TEXT, "train FOLDER", lambda path, **more: train(path.parent, **more)),
    "validation text": Reader("a.txt", TEXT, "train en.txt --valid FILE",
                              lambda path, **more: train("en.txt", valid=path, **more)),
    "column": Reader("a.csv", TABLE, "train FILE --column de",
                     lambda path, **more: train(path, column="de", **more)),
    "vectors": Reader("a.vec", VECTORS, "train en.txt --vectors FILE",
                      lambda path, **more: train("en.txt", vectors=path, **more)),
    "settings": Reader("a.toml", SETTINGS, "train en.txt --settings FILE",
                       lambda path, **more: train("en.txt", settings=path, **more)),
    "aligned files": Reader("a.txt", TEXT, "train-translator en.txt FILE",
                            lambda path, **more: train_translator(("en.txt", path), **more)),
    "table of pairs": Reader("a.csv", TABLE, "train-translator FILE", train_translator),
    "text to evaluate": Reader("a.txt", TEXT, "evaluate model FILE",
                               lambda path, **more: gw.load("model").evaluate(path, **more)),
    "text to score by token": Reader("a.txt", TEXT, "evaluate model FILE --per-token",
                                     lambda path, **more: gw.load("model").score(path, **more)),
    "JSON Lines": Reader("a.jsonl", RECORDS, "evaluate model FILE --column de",
                         lambda path, **more: gw.load("model").evaluate(path, column="de", **more)),
    "pairs to evaluate": Reader("a.csv", TABLE, "evaluate translator FILE --columns de,en --beam 1",
                                lambda path, **more: gw.load("translator").evaluate(path, **more)),
    "text to translate": Reader("a.txt", TEXT, f"{TRANSLATE} FILE",
                                lambda path, **more: gw.load("translator").translations(path, **more)[:5]),
    "standard input to translate": Reader("a.txt", TEXT, TRANSLATE),
    "candidates": Reader("a.txt", TEXT, "score FILE en.txt",
                         lambda path, **more: gw.score(path, "en.txt", **more)),
    "references": Reader("a.txt", TEXT, "score en.txt FILE",
                         lambda path, **more: gw.score("en.txt", path, **more)),
    "standard input to score": Reader("a.txt", TEXT, "score - en.txt"),
}
# fmt: on
ROUTES = [(name, "command") for name in READERS] + [(name, "call") for name in READERS if READERS[name].call]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("saved")
    # The mark settles this file's encoding, whatever --encoding says of the others.
    (home / "en.txt").write_text("\n".join(ENGLISH), "utf-8-sig")
    gw.train([TEXT], home / "model", **LANGUAGE)
    gw.train_translator(zip(GERMAN, ENGLISH, strict=True), home / "translator", **TRANSLATOR)
    return home


@pytest.fixture
def result_of(home, tmp_path, monkeypatch, capsys, reader, route):
    """Saves a file and reads it. The result is what was printed, returned or trained."""
    monkeypatch.chdir(home)
    name, _, command, call = READERS[reader]

    def by_command(path, options):
        places = {"FILE": str(path), "FOLDER": str(path.parent)}
        arguments = [places.get(word, word) for word in command.split()]
        if command.startswith("train"):
            options |= {"out": "out", **(TRANSLATOR if "translator" in command else LANGUAGE)}
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
        status = run([*arguments, *(f"--{key.replace('_', '-')}={options[key]}" for key in options)])
        printed, said = capsys.readouterr()
        if status:
            raise gw.InputError(said)
        return printed.splitlines()[: len(GERMAN) if command.startswith("translate") else None]

    def result_of(content, name=name, **options):
        path = tmp_path / name
        path.write_bytes(content)
        shutil.rmtree("out", ignore_errors=True)
        result = by_command(path, options) if route == "command" else call(path, **options)
        path.unlink()
        if not command.startswith("train"):
            return result
        settings, record = (json.loads(Path(f"out/{each}.json").read_bytes()) for each in ("settings", "run"))
        loss = record["best"]["validation"]["loss"]
        return Path("out/weights.safetensors").read_bytes(), settings.get("sample_prompt"), loss

    return result_of


@pytest.mark.filterwarnings("ignore:.*cut at the length limit")
@pytest.mark.parametrize("saved", [at_once, pytest.param(one_by_one, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("reader", "route"), ROUTES)
def test_a_file_as_people_save_it_gives_the_clean_result_or_its_cause(tmp_path, result_of, reader, saved):
    name, clean, *_ = READERS[reader]
    expected = result_of(clean.encode())
    odd = tmp_path / "Zoë's [old] 文本 (copy 2)"
    odd.mkdir()
    (odd / ".DS_Store").write_bytes(b"\0\1")
    for way, content in saved(clean, (TABLE_EDITS if name.endswith(".csv") else {}) | EDITS).items():
        assert result_of(content, odd / name.upper()) == expected, way

    named = f"(?:{re.escape(name)}|standard input|the input)"
    line = next(number for number, text in enumerate(clean.split("\n"), 1) if not text.isascii())
    with pytest.raises(gw.InputError, match=f"{named}, line {line}: .*--encoding"):
        result_of(clean.encode("latin-1"))
    assert result_of(clean.encode("latin-1"), encoding="latin-1") == expected
    for kind, content in DOCUMENTS.items():
        with pytest.raises(gw.InputError, match=f"{named} is a {kind}"):
            result_of(content)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_table_can_come_through_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[TABLE.encode()], daemon=True).start()
    assert read_pairs(tmp_path / "pipe").targets == GERMAN


def test_a_table_does_not_pass_for_a_file_of_sentences(tmp_path):
    (tmp_path / "two.csv").write_text(TABLE, "utf-8")
    (tmp_path / "one.csv").write_text(TEXT, "utf-8")
    assert read_sentences(tmp_path / "one.csv") == GERMAN
    with pytest.raises(gw.InputError, match=r"two\.csv is a table"):
        gw.score(tmp_path / "two.csv", tmp_path / "two.csv")


def test_a_tilde_is_the_home_folder_to_every_reader(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    (tmp_path / "a.txt").write_text(TEXT, "utf-8")
    (tmp_path / "a.csv").write_text(TABLE, "utf-8")
    assert read_text("~/a.txt").read() == read_text("~/a.csv", ReadOptions(column="de")).read() == TEXT
    assert read_pairs("~/a.csv").targets == read_pairs(("~/a.txt", "~/a.txt")).targets == GERMAN
    assert gw.score("~/a.txt", ["~/a.txt"], "chrf")["chrf"].score == 100


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*cut at the length limit")
def test_chinese_trains_well_by_default(data, tmp_path):
    pairs = read_pairs(data / "tatoeba" / "cmn.txt")
    unseen = pairs.targets[::50]
    seen = pairs.where([sentence not in unseen for sentence in pairs.targets])
    text = "".join(seen.targets)
    (tmp_path / "one line.txt").write_text(text, "utf-8")
    model = gw.train(tmp_path / "one line.txt", tmp_path / "model", epochs=4)
    found = model.evaluate(["".join(unseen)])
    counts = Counter(text)
    by_frequency = fmean(math.log(len(text) / (counts[each] + 0.5)) for each in "".join(unseen))
    assert model.tokenizer.kind == "char" and found.unknown_rate < 0.01
    assert found.loss < 0.75 * by_frequency

    translator = gw.train_translator(seen, tmp_path / "translator", epochs=3)
    bleu = translator.evaluate(zip(pairs.sources[::50], unseen, strict=True))["bleu"]
    assert "tok:zh" in bleu.signature and bleu.score > 10
    assert " " not in translator.translate("I like cats.")
