"""Five kinds of token behind one interface."""

from gatewright.text.tokens.base import END, TOKEN_KINDS, UNKNOWN, Prompt, Tokenizer, TokenSettings
from gatewright.text.tokens.kinds import tokenizer_from_json, train_tokenizer

__all__ = [
    "END",
    "TOKEN_KINDS",
    "UNKNOWN",
    "Prompt",
    "TokenSettings",
    "Tokenizer",
    "tokenizer_from_json",
    "train_tokenizer",
]
