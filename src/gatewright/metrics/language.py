"""The references' language, as far as it decides a tokenizer or a scoring model."""

import re

ENGLISH = "en"
OTHER = "other"
UNSPACED = ("ja", "th", "lo", "km", "my", "bo")
"""Written without spaces between words. So is Chinese, for which sacrebleu has a tokenizer."""

_SCRIPTS = {
    "zh": "\u3400-\u9fff",
    "ja": "\u3040-\u30ff",
    "th": "\u0e00-\u0e7f",
    "lo": "\u0e80-\u0eff",
    "km": "\u1780-\u17ff",
    "my": "\u1000-\u109f",
    "bo": "\u0f00-\u0fff",
}
# About a third of the words of English prose, and under a tenth in other languages.
_COMMON_ENGLISH = re.compile(
    r"\b(?:the|a|an|of|and|to|in|on|at|is|are|was|were|be|been|it|that|this|with|for|from|by|not|but"
    r"|you|he|she|we|they|his|her|their|my|your|have|has|had|would|what|which|there)\b"
)
_SAMPLED_LINES = 2000
_FEW_WORDS = 30


def language_of(texts: list[str]) -> str:
    """English, the code of a language that its script gives away, or OTHER."""
    sample = " ".join(texts[:: len(texts) // _SAMPLED_LINES + 1]).lower()
    counts = {code: len(re.findall(f"[{script}]", sample)) for code, script in _SCRIPTS.items()}
    words = re.findall(r"[^\W\d_]+", re.sub(f"[{''.join(_SCRIPTS.values())}]", " ", sample))
    if sum(counts.values()) > len(words):
        # Japanese may have more Chinese characters than kana; Chinese has next to no kana.
        return "ja" if counts["ja"] > 0.1 * sum(counts.values()) else max(counts, key=counts.__getitem__)
    if len(words) < _FEW_WORDS and "".join(words).isascii():
        return ENGLISH
    return ENGLISH if len(_COMMON_ENGLISH.findall(sample)) >= 0.15 * len(words) else OTHER
