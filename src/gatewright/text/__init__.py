"""Reading text, tokens, named data sets and word vectors."""

from gatewright.text.corpus import Text, TextStatistics, split_text
from gatewright.text.datasets import DATASETS, dataset_files, dataset_pairs, names_dataset
from gatewright.text.ids import TokenIds, encode_text
from gatewright.text.pairs import (
    PairOptions,
    Pairs,
    PairSource,
    one_line,
    read_pair_corpus,
    read_pairs,
    split_pairs,
)
from gatewright.text.reader import normalize, read_file, read_lines
from gatewright.text.sources import ReadOptions, Source, read_corpus, read_text
from gatewright.text.tables import read_rows, read_sentences
from gatewright.text.tokens import (
    END,
    TOKEN_KINDS,
    UNKNOWN,
    Prompt,
    Tokenizer,
    TokenSettings,
    tokenizer_from_json,
    train_tokenizer,
)
from gatewright.text.vectors import VectorSettings, load_vectors, save_vectors, train_vectors

__all__ = [
    "DATASETS",
    "END",
    "TOKEN_KINDS",
    "UNKNOWN",
    "PairOptions",
    "PairSource",
    "Pairs",
    "Prompt",
    "ReadOptions",
    "Source",
    "Text",
    "TextStatistics",
    "TokenIds",
    "TokenSettings",
    "Tokenizer",
    "VectorSettings",
    "dataset_files",
    "dataset_pairs",
    "encode_text",
    "load_vectors",
    "names_dataset",
    "normalize",
    "one_line",
    "read_corpus",
    "read_file",
    "read_lines",
    "read_pair_corpus",
    "read_pairs",
    "read_rows",
    "read_sentences",
    "read_text",
    "save_vectors",
    "split_pairs",
    "split_text",
    "tokenizer_from_json",
    "train_tokenizer",
    "train_vectors",
]
