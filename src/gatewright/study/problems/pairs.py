"""Translating sentence pairs."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

from gatewright import text as texts
from gatewright.cells import CellSpec
from gatewright.decoding import BeamSettings
from gatewright.errors import GatewrightError, InputError
from gatewright.study.problems.base import Problem, overlap_cautions, standard_test, token_key, values_of
from gatewright.study.records import Subject
from gatewright.text import Pairs, PairSource
from gatewright.text.pairs import MAX_SENTENCE_CHARACTERS, MAX_SENTENCE_TOKENS
from gatewright.training import translation
from gatewright.training.translation_settings import TranslationSettings


class PairProblem(Problem):
    """Every final model translates all test pairs, and the verdict rests on their BLEU."""

    settings_class = TranslationSettings

    def __init__(self, train: Pairs, valid: Pairs, test: Pairs) -> None:
        self.train, self.valid, self.test = train, valid, test
        self._digests = train.fingerprint(), valid.fingerprint(), test.fingerprint()
        self._encoded: dict[tuple[Any, ...], translation.PairCorpus] = {}

    @classmethod
    def read(
        cls, pairs: PairSource, valid: PairSource | None, test: PairSource | None, given: Mapping[str, Any]
    ) -> Self:
        """A part that is not given is a data set's standard one, or else is held out of `pairs`."""
        options = texts.PairOptions(given.get("encoding"), given.get("columns"), given.get("header"))
        train, held_out = texts.read_pair_corpus(pairs, valid, options)
        test = standard_test(pairs) if test is None else test
        if test is None:
            train, last = texts.split_pairs(train)
            return cls(train, held_out, last)
        return cls(train, held_out, texts.read_pairs(test, options, "test"))

    def fingerprint(self) -> str:
        return hashlib.sha256(repr(self._digests).encode()).hexdigest()

    def settle(self, given: Mapping[str, Any], operations: float | None = None) -> TranslationSettings:
        corpus = self._encode(given)
        settings = translation.choose_settings(given, corpus, operations)
        self._encoded[_key(values_of(settings))] = corpus
        return settings

    def describe(self, settings: Sequence[TranslationSettings]) -> Subject:
        sizes = f"{len(self.train):,} pairs train, {len(self.valid):,} validate and {len(self.test):,} test."
        lower = all(each.lower for each in settings)
        return Subject(
            kind="pairs",
            title="Translation",
            facts=(sizes, *self._encode(values_of(settings[0])).notes),
            measure="bleu",
            cautions=overlap_cautions(*self._digests),
            prompts=tuple(self.test.sources),
            references=tuple(map(str.lower, self.test.targets) if lower else self.test.targets),
        )

    def task(self, settings: TranslationSettings, cell: CellSpec) -> translation.TranslationTask:
        return translation.new_task(settings, cell, self._encode(values_of(settings)))

    def examine(
        self, task: translation.TranslationTask, decoding: Mapping[str, Any]
    ) -> tuple[dict[str, float], list[str]]:
        encode = task.model.source_tokenizer.encode
        # One overlong sentence must not end a study. It is left untranslated, by every cell alike.
        sources = [
            text if len(text) <= MAX_SENTENCE_CHARACTERS and len(encode(text)) <= MAX_SENTENCE_TOKENS else ""
            for text in self.test.sources
        ]
        try:
            found = [best for best, *_ in task.model.translations(sources, **decoding)]
        except InputError:
            raise
        except GatewrightError:  # the state overflowed
            return {"loss": math.inf}, []
        return {"cut_rate": sum(each.cut for each in found) / len(found)}, [each.text for each in found]

    def projects(self, settings: TranslationSettings) -> bool:
        return True

    def check_decoding(self, decoding: Mapping[str, Any]) -> None:
        for name in decoding.keys() - {"beam", "length_penalty"}:
            raise InputError(f"A variant's decoding cannot have {name!r}. Give beam or length_penalty.")
        BeamSettings(decoding.get("beam", 1), 1, decoding.get("length_penalty", 1.0))

    def _encode(self, given: Mapping[str, Any]) -> translation.PairCorpus:
        if (key := _key(given)) not in self._encoded:
            self._encoded[key] = translation.prepare(self.train, self.valid, given)
        return self._encoded[key]


def _key(given: Mapping[str, Any]) -> tuple[Any, ...]:
    return *token_key(given), given.get("max_length")
