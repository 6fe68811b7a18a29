"""Small sentence pairs and runs that the tests of translation share."""

import random

import gatewright as gw

TINY = {"hidden": 16, "batch": 16, "validations": 2, "tokens": "word", "valid_pairs": 8}
_ANIMALS = {"cat": "Katze", "owl": "Eule", "cow": "Kuh", "goat": "Ziege", "mouse": "Maus"}
_VERBS = {"sees": "sieht", "bites": "beißt", "likes": "mag"}


def pairs(count=300, seed=0):
    """Sentences from a small grammar, with one or two clauses."""
    pick = random.Random(seed).choice

    def clause():
        first, verb, second = pick([*_ANIMALS]), pick([*_VERBS]), pick([*_ANIMALS])
        return f"{first} {verb} a {second}", f"{_ANIMALS[first]} {_VERBS[verb]} eine {_ANIMALS[second]}"

    sentences = [zip(*(clause() for _ in range(pick([1, 2]))), strict=True) for _ in range(count)]
    return [(f"The {', the '.join(en)}.", f"Die {', die '.join(de)}.") for en, de in sentences]


def train(out, source=None, **settings):
    """A few steps of a tiny translator, on `pairs()` unless others are given."""
    budget = {} if settings.keys() & {"minutes", "epochs"} else {"steps": 20}
    return gw.train_translator(pairs() if source is None else source, out, **TINY | budget | settings)
