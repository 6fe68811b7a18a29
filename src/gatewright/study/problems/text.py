"""Modelling a text, and continuing passages of its test part."""

import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from gatewright import text as texts
from gatewright.cells import CellSpec
from gatewright.decoding import GenerationSettings
from gatewright.errors import GatewrightError, InputError
from gatewright.models.validated import Validated, setting
from gatewright.study.problems.base import Problem, overlap_cautions, standard_test, token_key, values_of
from gatewright.study.records import Subject
from gatewright.text import Source, Text, Tokenizer
from gatewright.training import budget, language
from gatewright.training.initial_weights import Vectors
from gatewright.training.language_task import Corpus, LanguageTask
from gatewright.training.settings import LanguageSettings

# Chinese and Japanese have no spaces, so there each character counts as a word.
_WORD = re.compile(r"\s*(?:[\u3001-\u9fff]|[^\s\u3001-\u9fff]{1,40})")
_PASSAGE_BYTES = 1 << 20
_SAMPLING = {"temperature": 0.8}


@dataclass(frozen=True, kw_only=True)
class Continuations(Validated):
    """The passages of the test text that each final model continues."""

    count: int = setting(50, least=0, most=10_000)
    prompt_words: int = setting(30, least=1, most=1000)
    words: int = setting(30, least=1, most=1000)


class TextProblem(Problem):
    """Variants may differ in their tokens, so the text is kept, and encoded once for each tokenizer."""

    settings_class = LanguageSettings

    def __init__(
        self, train: Text, valid: Text, test: Text, continuations: Continuations | None = None
    ) -> None:
        self.train, self.valid, self.test = train, valid, test
        self.prompts, self.references = _passages(test, continuations or Continuations())
        self._encoded: dict[tuple[Any, ...], tuple[Tokenizer, Corpus]] = {}
        self._vectors: dict[tuple[Any, ...], Vectors] = {}

    @classmethod
    def read(cls, text: Source, valid: Source | None, test: Source | None, given: Mapping[str, Any]) -> Self:
        """A part that is not given is a data set's standard one, or else is held out of `text`."""
        options = texts.ReadOptions(given.get("encoding"), given.get("lines"), given.get("column"))
        train, held_out = texts.read_corpus(text, valid, options)
        test = standard_test(text) if test is None else test
        if test is None:
            train, last = texts.split_text(train)
            return cls(train, held_out, last)
        options = texts.ReadOptions(options.encoding, train.items, options.column)
        return cls(train, held_out, texts.read_text(test, options, "test"))

    def fingerprint(self) -> str:
        return hashlib.sha256(repr((self._digests, self.prompts, self.references)).encode()).hexdigest()

    def settle(self, given: Mapping[str, Any], operations: float | None = None) -> LanguageSettings:
        given = {**given, "lines": self.train.items}
        given = budget.choose_tokens(given, self.train.statistics()) | given
        if vectors := self._first_vectors(given):
            given["embedding"] = vectors[0].shape[1]
        return language.choose_settings(given, self._encode(given)[1], operations)

    def describe(self, settings: Sequence[LanguageSettings]) -> Subject:
        tokenizers = {id(found): found for found, _ in (self._encode(values_of(each)) for each in settings)}
        sizes = f"{self.train.size:,} bytes of text train, {self.valid.size:,} validate"
        kinds = " or ".join(f"{len(found):,} {found.kind} tokens" for found in tokenizers.values())
        lower = all(each.lower for each in settings)
        cautions = overlap_cautions(*self._digests)
        if len(tokenizers) > 1:
            cautions += (
                "The vocabularies differ: an unknown token is cheap, so more of them flatter a model.",
            )
        return Subject(
            kind="text",
            title="Language modelling",
            facts=(f"{sizes} and {self.test.size:,} test.", f"The vocabulary has {kinds}."),
            measure="perplexity" if len(tokenizers) == 1 else "bits_per_byte",
            cautions=cautions,
            prompts=self.prompts,
            references=tuple(map(str.lower, self.references)) if lower else self.references,
        )

    def task(self, settings: LanguageSettings, cell: CellSpec) -> LanguageTask:
        given = values_of(settings)
        return language.new_task(settings, cell, *self._encode(given), self._first_vectors(given))

    def examine(self, task: LanguageTask, decoding: Mapping[str, Any]) -> tuple[dict[str, float], list[str]]:
        try:
            figures = task.model.evaluate(self.test).figures()
        except InputError:
            raise
        except GatewrightError:  # the state overflowed
            return {"loss": math.inf}, []
        return figures, [self._continue(task, place, decoding) for place in range(len(self.prompts))]

    def projects(self, settings: LanguageSettings) -> bool:
        return bool(settings.tied and not settings.vectors)

    def check_decoding(self, decoding: Mapping[str, Any]) -> None:
        for name in decoding.keys() - (vars(GenerationSettings()).keys() - {"samples", "seed"}):
            raise InputError(f"A variant's decoding cannot have {name!r}. Give settings of `generate`.")
        GenerationSettings(**decoding)

    def _continue(self, task: LanguageTask, place: int, decoding: Mapping[str, Any]) -> str:
        """As many tokens as the true continuation has. An item may go on for longer, until it ends itself."""
        length = len(task.model.tokenizer.encode(self.references[place]))
        options = {
            "length": 2 * length + 20 if self.train.items else length,
            "seed": (task.settings.seed * len(self.prompts) + place) % 2**63,
        }
        try:
            (sample,) = task.model.samples(self.prompts[place], **options | dict(decoding or _SAMPLING))
        except GatewrightError:  # an unbounded cell can overflow on its own output, and then scores nothing
            return ""
        return sample.continuation

    @cached_property
    def _digests(self) -> tuple[str, str, str]:
        return self.train.fingerprint(), self.valid.fingerprint(), self.test.fingerprint()

    def _encode(self, given: Mapping[str, Any]) -> tuple[Tokenizer, Corpus]:
        key = token_key(given)
        if key not in self._encoded:
            tokenizer = language.learn_tokens(self.train, given)
            parts = (texts.encode_text(part, tokenizer) for part in (self.train, self.valid))
            self._encoded[key] = tokenizer, Corpus(*parts)
        return self._encoded[key]

    def _first_vectors(self, given: Mapping[str, Any]) -> Vectors | None:
        """Trained or read once, and shared by all seeds."""
        if "vectors" not in given:
            return None
        key = *token_key(given), given["vectors"], given.get("one_hot", False)
        if (*key, given.get("embedding")) not in self._vectors:
            tokenizer, corpus = self._encode(given)
            vectors = language.first_vectors({**given, "seed": 0}, corpus, tokenizer)[0]
            for width in (given.get("embedding"), vectors[0].shape[1]):
                self._vectors[*key, width] = vectors
        return self._vectors[*key, given.get("embedding")]


def _passages(test: Text, wanted: Continuations) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Evenly spread prompts with their true continuations. An item is cut in the middle."""
    text = "".join(test.sample(_PASSAGE_BYTES))
    if test.items:
        passages = [words for line in text.split("\n") if (words := _WORD.findall(line))]
        cuts = [len(words) // 2 for words in passages]
    else:
        words, size = _WORD.findall(text), wanted.prompt_words + wanted.words
        passages = [words[start : start + size] for start in range(0, len(words) - size + 1, size)]
        passages = passages or ([words] if words else [])
        cuts = [len(words) * wanted.prompt_words // size for words in passages]
    count = min(wanted.count, len(passages))
    places = [place * len(passages) // count for place in range(count)]
    return (
        tuple("".join(passages[place][: cuts[place]]).lstrip() for place in places),
        tuple("".join(passages[place][cuts[place] :]) for place in places),
    )
