"""A trained translator, as its user sees it."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gatewright.cells import CellSpec
from gatewright.decoding import BeamSettings
from gatewright.decoding.settings import DEFAULT_BEAM, TRANSLATION_PENALTY
from gatewright.errors import InputError
from gatewright.metrics import Score, score
from gatewright.models.attention_picture import Alignment
from gatewright.models.translator_network import TranslatorNetwork
from gatewright.models.translator_search import padded, search
from gatewright.text import (
    END,
    PairOptions,
    PairSource,
    Tokenizer,
    normalize,
    one_line,
    read_pairs,
    read_sentences,
)
from gatewright.text.pairs import MAX_SENTENCE_CHARACTERS, MAX_SENTENCE_TOKENS

KIND = "translator"
# Phones and word processors type these, and a model of plain text has never seen them.
_PLAIN_MARKS = str.maketrans("\u2018\u2019\u201c\u201d\u201e\u2013\u2014", '\'\'"""--')

Lines = PathLike[str] | Iterable[str]


@dataclass(frozen=True)
class Translation:
    """`score` is the log-probability over length ** length_penalty. A `cut` one met its limit first."""

    text: str
    score: float
    cut: bool
    tokens: list[int]


class Translator:
    """A network with its two tokenizers. Get one from `gatewright.train_translator` or `gatewright.load`."""

    def __init__(self, network: TranslatorNetwork, tokenizers: Sequence[Tokenizer], cell: CellSpec) -> None:
        self.network, self.tokenizers, self.cell = network, tuple(tokenizers), cell
        self.source_tokenizer, self.target_tokenizer = tokenizers

    def __repr__(self) -> str:
        a = self.network.architecture
        tokens = f"{a.source_vocabulary:,} to {a.target_vocabulary:,} {self.target_tokenizer.kind} tokens"
        return f"<Translator: {self.cell.name}, {a.hidden} units, {tokens}>"

    def translate(
        self,
        text: str | Lines,
        *,
        beam: int = DEFAULT_BEAM,
        length_penalty: float = TRANSLATION_PENALTY,
        encoding: str | None = None,
    ) -> Any:
        """A string for a string, line by line; a list for a list of sentences, or for a file's `Path`."""
        lists = self.translations(text, beam=beam, length_penalty=length_penalty, encoding=encoding)
        best = [found[0] for found in lists]
        if notice := cut_notice(best):
            warnings.warn(notice, stacklevel=2)
        texts = [translation.text for translation in best]
        return "\n".join(texts) if isinstance(text, str) else texts

    def translations(
        self,
        text: str | Lines,
        *,
        beam: int = DEFAULT_BEAM,
        n_best: int = 1,
        length_penalty: float = TRANSLATION_PENALTY,
        encoding: str | None = None,
    ) -> list[list[Translation]]:
        """For each line, up to `n_best` different translations, best first. A blank line has one, blank."""
        return self.search(self.encode(text, encoding), BeamSettings(beam, n_best, length_penalty))

    def evaluate(
        self,
        pairs: PairSource,
        *,
        beam: int = DEFAULT_BEAM,
        length_penalty: float = TRANSLATION_PENALTY,
        lowercase: bool = False,
        encoding: str | None = None,
        columns: str | Sequence[str | int] | None = None,
        header: bool | None = None,
    ) -> dict[str, Score]:
        """BLEU and chrF of the translations of pairs. A data set's bare name is its test part."""
        read = read_pairs(pairs, PairOptions(encoding, columns, header), "test")
        written = self.translate(read.sources, beam=beam, length_penalty=length_penalty)
        return score(written, read.targets, lowercase=lowercase or self.target_tokenizer.lowercase)

    @torch.no_grad()
    def attention(self, sentence: str, translation: Translation | None = None) -> Alignment:
        """The last attention's weights, averaged over its heads, by default for the best translation."""
        (source,) = self.encode([sentence])
        tokens = (translation or self.translations([sentence])[0][0]).tokens
        weights: list[Tensor] = []
        memory = self.network.eval().encode(*padded([source]))
        self.network.decode(torch.tensor([END, *tokens])[:, None], memory, weights=weights)
        return Alignment(
            [self.source_tokenizer.pieces[token] for token in (*source, END)],
            [self.target_tokenizer.pieces[token] for token in (*tokens, END)],
            weights[-1][0].mean(0).cpu().numpy(),
        )

    def encode(self, text: str | Lines, encoding: str | None = None) -> list[np.ndarray]:
        """The source ids of each line. A line that is too long is refused before any is translated."""
        if isinstance(text, str):
            text = normalize(text).split("\n")
        elif isinstance(text, PathLike):
            text = read_sentences(text, encoding)
        elif not isinstance(text, Iterable):
            raise InputError(f"Cannot translate {type(text).__name__}. Give a string, or a list of strings.")
        lines = list(map(one_line, text))
        _refuse_long(lines, MAX_SENTENCE_CHARACTERS, "characters")
        known = "".join(self.source_tokenizer.pieces)
        stand_ins = {mark: plain for mark, plain in _PLAIN_MARKS.items() if chr(mark) not in known}
        sources = self.source_tokenizer.encode_lines(line.translate(stand_ins) for line in lines)
        _refuse_long(sources, MAX_SENTENCE_TOKENS, "tokens")
        return sources

    def search(self, sources: Sequence[np.ndarray], settings: BeamSettings) -> list[list[Translation]]:
        """As `translations`, from source ids."""
        # Two runs of tokens may spell one text, so a list is drawn from the whole beam.
        wide = replace(settings, n_best=settings.width) if settings.n_best > 1 else settings
        filled = [place for place, ids in enumerate(sources) if len(ids)]
        tokenizer = self.target_tokenizer
        found = search(self.network.eval(), [sources[place] for place in filled], wide, tokenizer.unwritable)
        results = [[Translation("", 0.0, False, [])] for _ in sources]
        for place, hypotheses in zip(filled, found, strict=True):
            distinct: dict[str, Translation] = {}
            for each in hypotheses:
                text = one_line(tokenizer.decode(each.tokens))
                distinct.setdefault(text, Translation(text, each.score, each.cut, each.tokens))
            results[place] = list(distinct.values())[: settings.n_best]
        return results


def cut_notice(translations: Sequence[Translation]) -> str | None:
    """A line that says which translations did not end by themselves, if any."""
    lines = [number for number, translation in enumerate(translations, 1) if translation.cut]
    if not lines:
        return None
    shown = ", ".join(map(str, lines[:10])) + ", ..." * (len(lines) > 10)
    return f"{len(lines):,} of {len(translations):,} translations were cut at the length limit: line {shown}."


def _refuse_long(lines: Sequence[Any], most: int, unit: str) -> None:
    for number, line in enumerate(lines, 1):
        if len(line) > most:
            raise InputError(
                f"Line {number:,} has {len(line):,} {unit}, over the limit of {most:,}. "
                "Put each sentence on a line of its own."
            )
