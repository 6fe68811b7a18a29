import random

import numpy as np
import pytest

from gatewright.errors import InputError
from gatewright.text import (
    Text,
    TokenSettings,
    VectorSettings,
    encode_text,
    load_vectors,
    save_vectors,
    train_tokenizer,
    train_vectors,
)


@pytest.fixture
def tokenizer():
    return train_tokenizer(Text.of("cat, dog\n"), TokenSettings("word", min_count=1))


@pytest.mark.parametrize("method", ["cbow", "skipgram"])
def test_the_last_words_of_a_line_of_20000_are_learned(method):
    pytest.importorskip("gensim")
    rng = random.Random(0)
    groups = [[f"{topic}{number}" for number in range(100)] for topic in "abc"]
    words = [f"w{number}" for number in range(12_000)]
    words += [word for _ in range(200) for word in rng.choices(rng.choice(groups), k=40)]
    text = Text.of(" ".join(words) + "\n")
    tokenizer = train_tokenizer(text, TokenSettings("whitespace"))
    vectors = train_vectors(encode_text(text, tokenizer), VectorSettings(method, size=16, epochs=12))
    late = vectors[tokenizer.encode(" ".join(word for group in groups for word in group))]
    distances = ((late[:, None] - late) ** 2).sum(axis=2) + 1e9 * np.eye(300)
    assert (distances.argmin(axis=1) // 100 == np.arange(300) // 100).mean() > 0.9


@pytest.mark.parametrize("name", ["vectors.npy", "VECTORS.NPY", "vectors.txt", "vectors.txt.gz"])
@pytest.mark.parametrize("kind", ["char", "bpe"])
def test_vectors_come_back_as_they_were_saved(tmp_path, name, kind):
    tokenizer = train_tokenizer(Text.of("a b\t\\u0020 e\u0323\u0301\n" * 2), TokenSettings(kind))
    vectors = np.random.default_rng(0).standard_normal((len(tokenizer), 3), np.float32)
    save_vectors(tmp_path / name, vectors, tokenizer)
    loaded, found = load_vectors(tmp_path / name, tokenizer)
    assert np.array_equal(loaded, vectors) and found.all()


def test_gensim_reads_the_text_format(tmp_path, tokenizer):
    models = pytest.importorskip("gensim.models")
    vectors = np.arange(10, dtype=np.float32).reshape(5, 2)
    save_vectors(tmp_path / "v.txt", vectors, tokenizer)
    theirs = models.KeyedVectors.load_word2vec_format(str(tmp_path / "v.txt"))
    assert np.array_equal(theirs["dog"], vectors[tokenizer.index["dog"]])


@pytest.mark.parametrize("header", ["", "3 2\r\n"])
def test_vectors_from_elsewhere_are_matched_by_word(tmp_path, tokenizer, header):
    (tmp_path / "v.txt").write_bytes(f"{header}fish 9 9\r\ndog 1 2 \r\n, 3 4\r\n\r\n".encode("utf-16"))
    vectors, found = load_vectors(tmp_path / "v.txt", tokenizer)
    assert vectors[tokenizer.encode("cat, dog")].tolist() == [[0, 0], [3, 4], [1, 2]]
    assert found.sum() == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cat 1 2\ndog 1\n", "line 2"),
        ("3 1\ncat 1\n", "whole file"),
        ("cat nan\n", "finite"),
        ("ox 1\n", "none"),
    ],
)
def test_broken_word2vec_text_is_refused(tmp_path, tokenizer, content, message):
    (tmp_path / "v.txt").write_text(content)
    with pytest.raises(InputError, match=message):
        load_vectors(tmp_path / "v.txt", tokenizer)


@pytest.mark.parametrize("array", [np.zeros((4, 2)), np.zeros(5), np.full((5, 2), None)])
def test_an_array_that_does_not_fit_is_refused(tmp_path, tokenizer, array):
    np.save(tmp_path / "v.npy", array)
    with pytest.raises(InputError, match=r"v\.npy"):
        load_vectors(tmp_path / "v.npy", tokenizer)
