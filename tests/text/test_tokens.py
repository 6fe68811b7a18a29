import json
import pickle
import random
import tracemalloc
from collections import Counter
from itertools import islice, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatewright.errors import InputError
from gatewright.text import (
    END,
    TOKEN_KINDS,
    UNKNOWN,
    Text,
    TokenSettings,
    encode_text,
    normalize,
    read_text,
    spool,
    tokenizer_from_json,
    train_tokenizer,
)
from gatewright.text.tokens.bpe import _merges

AWKWARD = "tabs\t\tand   spaces 😀👩‍👩‍👧 <unk> 中文\u2028\n\n  The the THE end. \n"
LOSSLESS = ["char", "pair", "bpe"]


def learn(text, kind, **settings):
    return train_tokenizer(Text.of(text), TokenSettings(kind, **settings))


def pieces(tokenizer, text):
    return [tokenizer.pieces[token] for token in tokenizer.encode(text)]


@pytest.mark.parametrize("kind", LOSSLESS)
@given(st.text(max_size=40))
def test_characters_and_subwords_give_back_the_text_as_read(kind, text):
    text = normalize((AWKWARD + text) * 2)
    tokenizer = learn(text, kind)
    ids = tokenizer.encode(text)
    assert tokenizer.decode(ids) == text
    assert UNKNOWN not in ids
    assert (ids == END).sum() == text.count("\n")


def test_subwords_spell_unseen_characters_and_never_stream_half_of_one():
    tokenizer = learn("plain words\n", "bpe")
    decode = tokenizer.decoder()
    assert [decode(token) for token in tokenizer.encode("a😀")] == ["a", "", "", "", "😀"]
    assert tokenizer.decode([*tokenizer.encode("😀")[:2], *tokenizer.encode("a")]) == "a"


@given(st.lists(st.text("abc", min_size=1, max_size=9), min_size=1, max_size=12))
def test_each_merge_is_a_most_frequent_pair_by_a_full_recount(words):
    spelled = [list(word) for word in words]
    for piece in islice(_merges(Counter(words), list("abc"), 2), 8):
        counts = Counter(pair for word in spelled for pair in pairwise(word))
        pair = max((pair for pair in counts if "".join(pair) == piece), key=counts.get)
        assert counts[pair] == max(counts.values()) >= 2
        for word in spelled:
            for at in range(len(word)):
                if tuple(word[at : at + 2]) == pair:
                    word[at : at + 2] = [piece]


def test_frequent_words_become_single_subwords():
    assert pieces(learn("the cat sat on the mat\n" * 3, "bpe"), "the mat cat\n") == [
        "the",
        " mat",
        " cat",
        "\n",
    ]


def test_pairs_start_afresh_on_each_line_and_unseen_ones_are_spelled():
    tokenizer = learn("abcde\nab\n", "pair")
    assert pieces(tokenizer, "abcde\n\nabdcx") == ["ab", "cd", "e", "\n", "\n", "ab", "d", "c", "<unk>"]


def test_whitespace_ends_blank_lines_too_and_reads_a_literal_unknown():
    tokenizer = learn(" a  <unk> b\n\n", "whitespace")
    assert len(tokenizer) == 4
    assert tokenizer.encode("a <unk>\tz\n\nb").tolist() == [2, UNKNOWN, UNKNOWN, END, END, 3]
    assert tokenizer.decode([2, 3, END, 3]) == "a b\nb"


@pytest.mark.parametrize(
    "text",
    [
        '"Don\'t," she said (twice) - well-known: 3.50, 1,000!\n',
        "« Oui ? » l'été…\n",
        "我爱 Python。\n",
        "नमस्ते दुनिया\n",
    ],
)
def test_words_split_off_punctuation_and_join_it_back(text):
    tokenizer = learn(text, "word", min_count=1)
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_a_word_is_one_token_whatever_stands_beside_it():
    text = "cat, (cat) don't नमस्ते 中文"
    split = [piece.strip() for piece in pieces(learn(text, "word", min_count=1), text)]
    assert split == ["cat", ",", "(", "cat", ")", "don't", "नमस्ते", "中", "文"]


def test_min_count_cap_and_lower_case_shape_the_vocabulary():
    text = "b B b a a c\n"
    assert learn(text, "whitespace").pieces[2:] == ["a", "b", "B", "c"]
    assert learn(text, "whitespace", min_count=2).pieces[2:] == ["a", "b"]
    assert pieces(learn(text, "whitespace", max_size=3, lowercase=True), "B a") == ["b", "<unk>"]
    with pytest.raises(InputError, match="--min-count"):
        learn(text, "whitespace", min_count=9)


def test_too_many_words_are_refused_unless_the_rare_ones_may_go(monkeypatch):
    for module in "words", "kinds":
        monkeypatch.setattr(f"gatewright.text.tokens.{module}.MAX_VOCABULARY", 50)
    text = "".join(f"often {number}\n" for number in range(100))
    with pytest.raises(InputError, match="over 50 different tokens"):
        learn(text, "whitespace")
    assert learn(text, "whitespace", min_count=2).pieces[2:] == ["often"]


@pytest.mark.parametrize("settings", [{"kind": "byte"}, {"min_count": 0}, {"kind": "bpe", "max_size": 99}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError):
        TokenSettings(**settings)


@pytest.mark.parametrize("kind", TOKEN_KINDS)
def test_a_saved_or_pickled_tokenizer_gives_the_same_ids(kind):
    tokenizer = learn(AWKWARD * 2, kind, lowercase=True)
    ids = tokenizer.encode(AWKWARD + "new é").tolist()
    for copy in tokenizer_from_json(tokenizer.to_json()), pickle.loads(pickle.dumps(tokenizer)):
        assert copy.encode(AWKWARD + "new é").tolist() == ids


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"format": 2}, "newer"),
        ({"kind": []}, "damaged"),
        ({"kind": "bpe"}, "damaged"),
        ({"pieces": ["\n", "<unk>", 3]}, "damaged"),
    ],
)
def test_an_edited_tokenizer_is_refused(edit, message):
    with pytest.raises(InputError, match=message):
        tokenizer_from_json(json.dumps(json.loads(learn("ab", "char").to_json()) | edit))


@pytest.mark.parametrize("kind", TOKEN_KINDS)
def test_lines_encode_as_they_do_alone(kind):
    tokenizer, lines = learn(AWKWARD * 2, kind), ["the end.", "", "tabs and"]
    assert [ids.tolist() for ids in tokenizer.encode_lines(lines)] == [
        tokenizer.encode(x).tolist() for x in lines
    ]


@pytest.mark.parametrize("kind", TOKEN_KINDS)
@pytest.mark.parametrize("separator", [" ", ""])
def test_one_line_of_a_megabyte_loses_nothing(kind, separator):
    line = separator.join(random.Random(0).choices(["één", "two", "drei", "语言"], k=20) * 12_000) + "\n"
    text = Text.of(line)
    tokenizer = train_tokenizer(text, TokenSettings(kind, min_count=1))
    decoded = tokenizer.decode(encode_text(text, tokenizer).read().tolist())
    assert decoded == line if kind in LOSSLESS else decoded.replace(" ", "") == line.replace(" ", "")


def test_ids_are_counted_and_read_in_windows():
    tokenizer = learn("aab\n", "char")
    ids = encode_text(Text.of("ab\né\n"), tokenizer)
    assert (ids.read().tolist(), ids.dtype.itemsize) == ([2, 3, END, UNKNOWN, END], 1)
    assert (ids.counts.tolist(), ids.unknown, ids.size) == ([2, 1, 1, 1], 1, 6)
    assert ids.windows([-1, 1, 4], 3).tolist() == [[END, 2, 3], [3, END, UNKNOWN], [END, 2, 3]]
    assert ids.line_starts().tolist() == [0, 3, 5]


def test_memory_does_not_grow_with_the_text(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 1 << 16)
    line = "a line of some length, said again\n"
    (tmp_path / "big.txt").write_text(line * 600_000)
    tracemalloc.start()
    try:
        text = read_text(tmp_path)
        ids = encode_text(text, tokenizer := train_tokenizer(text, TokenSettings("char")))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < text.size / 2
    assert tokenizer.decode(ids.read(len(line) * 599_999)) == line
