"""Build a tokenizer of any kind, from text or from its file."""

import json
from collections.abc import Sequence

from gatewright.errors import InputError
from gatewright.text.corpus import Text
from gatewright.text.tokens.base import FORMAT, MAX_VOCABULARY, Tokenizer, TokenSettings
from gatewright.text.tokens.bpe import BpeTokenizer
from gatewright.text.tokens.characters import CharTokenizer, PairTokenizer
from gatewright.text.tokens.words import WhitespaceTokenizer, WordTokenizer

_CLASSES: list[type[Tokenizer]] = [
    CharTokenizer,
    PairTokenizer,
    WordTokenizer,
    WhitespaceTokenizer,
    BpeTokenizer,
]
_KINDS = {kind.kind: kind for kind in _CLASSES}


def train_tokenizer(text: Text | Sequence[Text], settings: TokenSettings) -> Tokenizer:
    """Learn a vocabulary. Give it training text only."""
    kind = _KINDS[settings.kind]
    texts = [text] if isinstance(text, Text) else text
    blocks = (
        block.lower() if settings.lowercase else block
        for part in texts
        for block in (part.sample(kind.sample_bytes) if kind.sample_bytes else part.blocks())
    )
    pieces = kind.fixed_pieces + kind.learn(blocks, settings)
    if len(pieces) == len(kind.fixed_pieces):
        raise InputError(f"no {kind.kind} token occurs often enough: give more text, or a lower --min-count")
    if len(pieces) > MAX_VOCABULARY:
        raise InputError(
            f"the text has over {MAX_VOCABULARY:,} different tokens: raise --min-count, or use --tokens bpe"
        )
    return kind(pieces, settings.lowercase)


def tokenizer_from_json(content: str, name: str = "the tokenizer") -> Tokenizer:
    try:
        saved = json.loads(content)
        newer = saved["format"] > FORMAT
        if not newer:
            kind, pieces, lowercase = _KINDS[saved["kind"]], saved["pieces"], saved["lowercase"]
            sound = pieces[: len(kind.fixed_pieces)] == kind.fixed_pieces and len(set(pieces)) == len(pieces)
            if sound and isinstance(lowercase, bool) and all(isinstance(p, str) and p for p in pieces):
                return kind(pieces, lowercase)
    except (ValueError, KeyError, TypeError, RecursionError):
        newer = False
    if newer:
        raise InputError(f"{name} comes from a newer Gatewright: upgrade to read it")
    raise InputError(f"{name} is damaged: restore it from a copy, or train again")
