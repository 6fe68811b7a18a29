"""Trains a translator: from the user's sentence pairs and settings to a model's folder."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from os import PathLike
from typing import Any

import numpy as np
import torch

from gatewright import text as texts
from gatewright.cells import CellSpec
from gatewright.devices import CPU, DeviceChoice
from gatewright.errors import InputError
from gatewright.models.translator import Translator
from gatewright.models.translator_network import TranslatorArchitecture, TranslatorNetwork
from gatewright.text import END, UNKNOWN, Pairs, PairSource, Text, Tokenizer
from gatewright.training import memory, translation_budget
from gatewright.training.events import Callback
from gatewright.training.initial_weights import redraw_linear_maps
from gatewright.training.language import learn_tokens
from gatewright.training.layering import gather, inherit
from gatewright.training.pair_batches import EncodedPairs
from gatewright.training.randomness import Purpose, seeded
from gatewright.training.run import Run, run_into
from gatewright.training.team import ALONE, Team
from gatewright.training.translation_settings import TranslationSettings
from gatewright.training.translation_task import PairCorpus, TranslationTask

_FEW_PAIRS = 2000
_SHAPE = (
    *("embedding", "hidden", "encoder_hidden", "layers", "encoder_blocks", "decoder_blocks"),
    *("heads", "feed_forward", "tied", "residual"),
)


def train_translator(
    pairs: PairSource,
    out: str | PathLike[str],
    *,
    valid: PairSource | None = None,
    settings: str | PathLike[str] | None = None,
    start_from: str | PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    trust_code: bool = False,
    device: DeviceChoice = "auto",
    callback: Callback | None = None,
    started: float | None = None,
    **flags: Any,
) -> Translator:
    """Train a translator into the folder `out`, and return it with the weights that validated best.

    Args:
        pairs: a tuple of two aligned files, a table, "multi30k", or an iterable of (source, target).
        valid: validation pairs, in any of those forms. Without it, some of `pairs` are held out.
        flags: any field of `TranslationSettings`, such as `minutes`, `cell` or `columns`.

    The other arguments are those of `train`.
    """
    given = gather(TranslationSettings, flags, settings, None, trust_code)
    return run_into(
        out,
        Translator,
        given,
        lambda run: _train(run, pairs, valid),
        start_from=start_from,
        resume=resume,
        overwrite=overwrite,
        trust_code=trust_code,
        device=device,
        callback=callback,
        started=started,
    )


def _train(run: Run, pairs: PairSource, valid: PairSource | None) -> Translator:
    base = run.base
    given = (
        inherit(run.given, base.network.architecture, _SHAPE, base.target_tokenizer) if base else run.given
    )
    cell = run.cell()
    options = texts.PairOptions(given.get("encoding"), given.get("columns"), given.get("header"))
    train_pairs, valid_pairs = texts.read_pair_corpus(pairs, valid, options)
    corpus = prepare(train_pairs, valid_pairs, given, run.tokenizers())
    for note in corpus.notes:
        run.note(note)
    settings = choose_settings(given, corpus, run.operations(), base is not None, run.device, run.team.size)
    task = new_task(settings, cell, corpus, run.team)
    run.fit(task, f"{train_pairs.fingerprint()} {valid_pairs.fingerprint()}")
    return task.model


def prepare(
    train: Pairs, valid: Pairs, given: Mapping[str, Any], tokenizers: Sequence[Tokenizer] | None = None
) -> PairCorpus:
    """Encode the pairs and drop the long ones. Tokens, unless given, are learned from `train` alone."""
    tokenizers = tuple(tokenizers or (_learn(side, given) for side in (train.sources, train.targets)))
    limit = given.get("max_length", TranslationSettings.max_length)
    notes = [*train.notes, *valid.notes]
    kept = []
    for name, pairs in (("training", train), ("validation", valid)):
        every = EncodedPairs(
            tokenizers[0].encode_lines(pairs.sources), tokenizers[1].encode_lines(pairs.targets)
        )
        places = np.flatnonzero(every.lengths.max(0) - 1 <= limit)
        if not len(places):
            raise InputError(
                f"Every {name} pair has over {limit:,} tokens. Split them, or raise --max-length."
            )
        if dropped := len(every) - len(places):
            notes.append(
                f"Dropped {dropped:,} of {len(every):,} {name} pairs: a side has over {limit:,} tokens."
            )
        kept.append(every.take(places))
        if unknown := int((np.concatenate(kept[-1].sources + kept[-1].targets) == UNKNOWN).sum()):
            notes.append(f"The {name} pairs have {unknown:,} unknown tokens.")
    notes.append(
        f"Kept {len(kept[0]):,} pairs to train on and {len(kept[1]):,} to validate, with "
        f"{tokenizers[0].kind} vocabularies of {len(tokenizers[0]):,} and {len(tokenizers[1]):,}."
    )
    if len(kept[0]) < _FEW_PAIRS:
        notes.append(
            "That is very few pairs. Sizes that you left open are cut to fit, and results will be poor."
        )
    return PairCorpus(tokenizers, kept[0], kept[1], [valid.targets[place] for place in places], tuple(notes))


def choose_settings(
    given: Mapping[str, Any],
    corpus: PairCorpus,
    operations: float | None = None,
    fine_tuning: bool = False,
    device: torch.device = CPU,
    ranks: int = 1,
) -> TranslationSettings:
    """Complete `given` by the budget rule, with the budget as steps, and check that the result can run."""
    target = corpus.tokenizers[1]
    values = translation_budget.translation_settings(
        given, corpus.train, len(target), operations, fine_tuning
    )
    settings = TranslationSettings.from_mapping(
        values | {"tokens": target.kind, "minutes": None, "epochs": None}
    )
    a = architecture_of(settings, corpus)
    units = a.layers * (a.decoder_blocks * a.hidden + a.encoder_blocks * 2 * a.encoder_hidden)
    weights = 4 * units * (a.embedding + max(a.hidden, a.encoder_hidden)) + a.embedding * (
        a.source_vocabulary + a.target_vocabulary + 4 * a.decoder_blocks * a.embedding + 2 * a.feed_forward
    )
    tokens = min(values["batch"], len(corpus.train)) * corpus.train.tokens // len(corpus.train)
    memory.require_memory(weights, tokens * (20 * units + a.target_vocabulary) / ranks, device)
    return settings


def architecture_of(settings: TranslationSettings, corpus: PairCorpus) -> TranslatorArchitecture:
    """The network that completed settings describe."""
    assert settings.hidden
    derived = {
        "source_vocabulary": len(corpus.tokenizers[0]),
        "target_vocabulary": len(corpus.tokenizers[1]),
        "encoder_hidden": settings.encoder_hidden or -(-settings.hidden // 2),
        "length_ratio": corpus.train.length_ratio,
    }
    names = (field.name for field in fields(TranslatorArchitecture) if field.name not in derived)
    return TranslatorArchitecture.from_mapping({name: getattr(settings, name) for name in names} | derived)


@torch.no_grad()
def new_task(
    settings: TranslationSettings, cell: CellSpec, corpus: PairCorpus, team: Team = ALONE
) -> TranslationTask:
    """An untrained model with its data, ready for a `Trainer`. It predicts the tokens' frequencies."""
    architecture = architecture_of(settings, corpus)
    with seeded(settings.seed, Purpose.WEIGHTS):
        with memory.new_weights():
            network = TranslatorNetwork(architecture, cell)
        if settings.init_range is not None:
            for weight in network.parameters(recurse=False):
                weight.uniform_(-settings.init_range, settings.init_range)
            redraw_linear_maps(network, TranslatorNetwork(architecture, cell), settings.init_range)
    counts = np.bincount(np.concatenate(corpus.train.targets), minlength=len(network.bias)) + 0.5
    counts[END] += len(corpus.train)
    network.bias.copy_(torch.tensor(counts / counts.sum()).log())
    return TranslationTask(Translator(network, corpus.tokenizers, cell), corpus, settings, team)


def _learn(sentences: list[str], given: Mapping[str, Any]) -> Tokenizer:
    text = Text.of("\n".join(sentences) + "\n", items=True)
    if given.get("tokens", "bpe") == "bpe":
        given = {"tokens": "bpe", "vocabulary": translation_budget.subwords(text.statistics()), **given}
    return learn_tokens(text, given)
