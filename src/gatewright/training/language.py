"""Trains a language model: from the user's text and settings to a model's folder."""

import io
from collections.abc import Callable, Mapping
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gatewright import text as texts
from gatewright.cells import CellSpec
from gatewright.devices import CPU, DeviceChoice
from gatewright.errors import InputError
from gatewright.models.language import LanguageModel
from gatewright.models.network import Architecture
from gatewright.text import Source, Text, Tokenizer
from gatewright.training import budget, memory
from gatewright.training.batches import steps_per_epoch
from gatewright.training.events import Callback
from gatewright.training.initial_weights import Vectors, new_network
from gatewright.training.language_task import Corpus, LanguageTask
from gatewright.training.layering import gather, inherit
from gatewright.training.run import Run, run_into
from gatewright.training.run_folder import VECTORS
from gatewright.training.settings import LanguageSettings
from gatewright.training.team import ALONE, Team

_FEW_TOKENS = 10_000
_SHAPE = ("hidden", "layers", "embedding", "embedding_scale", "tied", "one_hot", "residual", "lines")


def train(
    text: Source,
    out: str | PathLike[str],
    *,
    valid: Source | None = None,
    preset: str | None = None,
    settings: str | PathLike[str] | None = None,
    start_from: str | PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    trust_code: bool = False,
    device: DeviceChoice = "auto",
    callback: Callback | None = None,
    started: float | None = None,
    **flags: Any,
) -> LanguageModel:
    """Train a model into the folder `out`, and return it with the weights that validated best.

    Args:
        text: a file, a folder, a list of them, a data set's name, or an iterable of strings.
        valid: validation text. Without it, a part of `text` is held out.
        settings: a TOML file, or the settings.json of an earlier run.
        start_from: a model to fine-tune.
        device: where to train. "auto" is CUDA if there is one, and returns the model on the CPU.
        callback: is told each event of `gatewright.training.events`. It may raise KeyboardInterrupt to stop.
        started: the `time.monotonic()` from which `minutes` counts, if not from this call.
        flags: any field of `LanguageSettings`, such as `minutes`, `cell` or `hidden`.
    """
    return run_into(
        out,
        LanguageModel,
        gather(LanguageSettings, flags, settings, preset, trust_code),
        lambda run: _train(run, text, valid),
        start_from=start_from,
        resume=resume,
        overwrite=overwrite,
        trust_code=trust_code,
        device=device,
        callback=callback,
        started=started,
    )


def _train(run: Run, text: Source, valid: Source | None) -> LanguageModel:
    base = run.base
    given = inherit(run.given, base.network.architecture, _SHAPE, base.tokenizer) if base else run.given
    cell = run.cell(budget.choose_cell(given))
    options = texts.ReadOptions(given.get("encoding"), given.get("lines"), given.get("column"))
    train_text, valid_text = texts.read_corpus(text, valid, options)
    given = {**given, "lines": train_text.items}
    if kept := run.tokenizers():
        (tokenizer,) = kept
    else:
        given = budget.choose_tokens(given, train_text.statistics()) | given
        tokenizer = learn_tokens(train_text, given)
    corpus = Corpus(texts.encode_text(train_text, tokenizer), texts.encode_text(valid_text, tokenizer))
    _describe(run, corpus, tokenizer)
    vectors = extras = None
    if "vectors" in given and run.checkpoint is None:
        vectors, extras = first_vectors(given, corpus, tokenizer, run.note)
        given["embedding"] = vectors[0].shape[1]
    settings = choose_settings(given, corpus, run.operations(), base is not None, run.device, run.team.size)
    task = new_task(settings, cell, tokenizer, corpus, vectors, run.team)
    run.fit(task, f"{train_text.fingerprint()} {valid_text.fingerprint()}", extras)
    return task.model


def learn_tokens(text: Text, given: Mapping[str, Any]) -> Tokenizer:
    """The tokenizer that the settings ask for, from the training text alone."""
    limits = given.get("min_count"), given.get("vocabulary")
    return texts.train_tokenizer(
        text, texts.TokenSettings(given["tokens"], *limits, given.get("lower", False))
    )


def choose_settings(
    given: Mapping[str, Any],
    corpus: Corpus,
    operations: float | None = None,
    fine_tuning: bool = False,
    device: torch.device = CPU,
    ranks: int = 1,
) -> LanguageSettings:
    """Complete `given` by the budget rule, with the budget as steps, and check that the result can run."""
    tokens, vocabulary = len(corpus.train), len(corpus.train.counts)
    if tokens < 2 or not len(corpus.valid):
        raise InputError("The text has too few tokens to train and validate on. Give more text.")
    values = budget.language_settings(given, tokens, vocabulary, operations, fine_tuning, ranks)
    if steps_per_epoch(tokens, values["batch"], values["unroll"]) < 1:
        raise InputError(
            f"{tokens:,} training tokens do not fill one batch of {values['batch']} x {values['unroll']}. "
            "Lower --batch or --unroll, or give more text."
        )
    settings = LanguageSettings.from_mapping(values | {"minutes": None, "epochs": None})
    if values["batch"] < ranks:
        raise InputError(
            f"A batch of {values['batch']} cannot feed {ranks} ranks. Raise --batch, or start fewer."
        )
    memory.require_memory(*_numbers(values, settings, vocabulary, ranks), device)
    return settings


def _numbers(values: Mapping[str, Any], s: LanguageSettings, vocabulary: int, ranks: int) -> tuple[int, int]:
    """Roughly the weights, and the numbers that one rank keeps during a step."""
    hidden, embedding = values["hidden"], vocabulary if s.one_hot else values["embedding"]
    tables = (0 if s.one_hot else embedding) + (0 if s.tied else hidden)
    weights = memory.recurrent_weights(values) + 4 * hidden * embedding + vocabulary * tables
    columns = min(vocabulary, values["softmax_head"] + s.softmax_samples) if s.softmax_samples else vocabulary
    each_token = 12 * s.layers * hidden + 2 * embedding + 2 * columns
    return weights, values["batch"] * values["unroll"] * each_token // ranks


def new_task(
    settings: LanguageSettings,
    cell: CellSpec,
    tokenizer: Tokenizer,
    corpus: Corpus,
    vectors: Vectors | None = None,
    team: Team = ALONE,
) -> LanguageTask:
    """An untrained model with its data, ready for a `Trainer`."""
    values = {field.name: getattr(settings, field.name) for field in fields(Architecture)}
    architecture = Architecture.from_mapping(
        values | {"vocabulary": len(tokenizer), "lines": corpus.train.items}
    )
    network = new_network(architecture, cell, settings, corpus.train.counts, vectors)
    if settings.freeze_vectors and network.embedding is not None:
        network.embedding.requires_grad_(False)
    return LanguageTask(LanguageModel(network, tokenizer, cell), corpus, settings, team)


def _describe(run: Run, corpus: Corpus, tokenizer: Tokenizer) -> None:
    train, valid = corpus.train, corpus.valid
    run.note(
        f"{len(train):,} tokens to train on and {len(valid):,} to validate, "
        f"from a {tokenizer.kind} vocabulary of {len(tokenizer):,}."
    )
    if train.unknown or valid.unknown:
        run.note(f"Unknown tokens: {train.unknown:,} in training and {valid.unknown:,} in validation.")
    if len(train) < _FEW_TOKENS:
        run.note(
            "That is very little text. Sizes that you left open are cut to fit, and samples will be poor."
        )


def first_vectors(
    given: Mapping[str, Any],
    corpus: Corpus,
    tokenizer: Tokenizer,
    note: Callable[[str], None] = lambda text: None,
) -> tuple[Vectors, dict[str, bytes]]:
    """The first embedding, and the file to keep it in if it was trained here."""
    if given.get("one_hot"):
        raise InputError("One-hot input has no embedding to start from vectors. Drop one of the two.")
    name = given["vectors"]
    if name in ("cbow", "skipgram"):
        size = {"size": given["embedding"]} if "embedding" in given else {}
        rows = texts.train_vectors(
            corpus.train, texts.VectorSettings(name, seed=given.get("seed", 0), **size)
        )
        file = io.BytesIO()
        np.save(file, rows)
        return (rows, corpus.train.counts > 0), {VECTORS: file.getvalue()}
    rows, known = texts.load_vectors(Path(name).expanduser(), tokenizer, given.get("encoding"))
    if given.get("embedding", rows.shape[1]) != rows.shape[1]:
        raise InputError(
            f"The vectors in {name} are {rows.shape[1]} wide. Leave out --embedding, or match it."
        )
    note(f"{name} has vectors for {known.sum():,} of the {len(known):,} tokens.")
    return (rows, known), {}
