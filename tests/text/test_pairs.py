import csv
import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatewright.errors import InputError
from gatewright.text import PairOptions, one_line, read_pair_corpus, read_pairs, split_pairs

PAIRS = [
    ("Hi.", "Hallo."),
    ("Yes, I can.", "Ja, ich kann."),
    ('He said "no" to me.', "Er sagte „nein“."),
    ("The tea is hot; wait.", "Der Tee ist heiß; warte."),
    ("Where is the station?", "Wo ist der Bahnhof?"),
    ("Run!", "Lauf!"),
]


def listed(source, **options):
    pairs = read_pairs(source, PairOptions(**options))
    return list(zip(pairs.sources, pairs.targets, strict=True))


def table(path, rows, delimiter=",", encoding="utf-8"):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return path


def aligned(folder, source, target):
    (folder / "a.en").write_bytes(source.encode())
    (folder / "a.de.gz").write_bytes(gzip.compress(target.encode()))
    return folder / "a.en", folder / "a.de.gz"


def test_only_a_line_feed_ends_a_line_of_aligned_files(tmp_path):
    files = aligned(tmp_path, "\ufeffa\rb\r\nc\u2028d\r\n\r\n\r\n", "e\tf\ng\x85 h")
    assert listed(files) == [("a b", "e f"), ("c d", "g h")]


def test_unequal_files_are_an_error_with_both_counts(tmp_path):
    with pytest.raises(InputError, match=r"a\.en has 3 lines and .*a\.de\.gz has 2"):
        read_pairs(aligned(tmp_path, "a\nb\nc\n", "d\ne\n"))


def test_a_pair_with_a_blank_side_is_dropped_and_counted(tmp_path):
    pairs = read_pairs(aligned(tmp_path, "a\n\nc\nd\n", "e\nf\n \nh\n"))
    assert (pairs.sources, pairs.targets) == (["a", "d"], ["e", "h"])
    assert "Dropped 2 of 4 pairs" in pairs.notes[0]


@pytest.mark.parametrize("header", [None, ("en", "de"), ("English", "German text"), ("Vorlage", "Fassung")])
@pytest.mark.parametrize(
    ("name", "delimiter", "encoding"),
    [
        ("a.csv", ",", "utf-8-sig"),
        ("a.csv", ";", "utf-8"),
        ("a.tsv", "\t", "utf-8"),
        ("a.txt", "\t", "utf-16"),
    ],
)
def test_a_table_gives_its_pairs_and_never_its_header(tmp_path, header, name, delimiter, encoding):
    assert listed(table(tmp_path / name, [header] * bool(header) + PAIRS, delimiter, encoding)) == PAIRS


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (None, lambda n, a, b: (a, b, f"CC-BY 2.0 Attribution: someone #{n}")),
        (None, lambda n, a, b: (1276 + n, a, 77 + n, b)),
        (None, lambda n, a, b: ("eng", a, "deu", b)),
        (("", "0", "1"), lambda n, a, b: (n, a, b)),
        (("id", "note", "en", "de"), lambda n, a, b: (f"s-{n}", a[::-1], a, b)),
        (("Translation", "Source"), lambda n, a, b: (b, a)),
        (("source_lang", "source", "target_lang", "target"), lambda n, a, b: ("en", a, "de", b)),
    ],
)
def test_the_columns_of_sentences_are_found(tmp_path, header, row):
    rows = [row(number, *pair) for number, pair in enumerate(PAIRS)]
    assert listed(table(tmp_path / "a.tsv", [header] * bool(header) + rows, "\t")) == PAIRS


@pytest.mark.parametrize("columns", ["de,en", " DE , En", "2,1", (2, 1), ["de", 1]])
def test_columns_are_chosen_by_name_or_number(tmp_path, columns):
    path = table(tmp_path / "a.csv", [("en", "de"), *PAIRS])
    assert listed(path, columns=columns) == [(b, a) for a, b in PAIRS]


def test_a_list_of_words_keeps_its_first_row_unless_told(tmp_path):
    words = [("it is late", "es ist spät"), ("dog", "Hund"), ("owl", "Eule")]
    path = table(tmp_path / "a.csv", words)
    assert (listed(path), listed(path, header=True)) == (words, words[1:])
    assert listed(table(tmp_path / "b.csv", [("en-US", "Target (German)"), *words])) == words
    assert "with no header, from 'it is late' and 'es ist spät'" in read_pairs(path).notes[0]


def test_decimal_commas_do_not_pass_for_the_separator(tmp_path):
    (tmp_path / "a.csv").write_text("One.;Eins.;0,5\nTwo.;Zwei.;0,7\n")
    assert listed(tmp_path / "a.csv") == [("One.", "Eins."), ("Two.", "Zwei.")]


def test_words_that_look_like_labels_make_no_title_of_the_rows_above(tmp_path):
    words = [("dog", "Hund"), ("it", "es"), ("owl", "Eule")]
    assert listed(table(tmp_path / "a.csv", words)) == words


def test_a_stray_separator_never_shifts_a_pair(tmp_path):
    path = tmp_path / "a.tsv"
    path.write_text("".join(f"{a}\t{b}\n" for a, b in [*PAIRS, ("One\ttwo.", "Eins zwei.")]), "utf-8")
    assert listed(path) == PAIRS
    assert "Dropped 1 of 7 rows" in read_pairs(path).notes[1]


@pytest.mark.parametrize(
    ("name", "text", "columns", "message"),
    [
        ("a.txt", "One line.\nAnother.\n", None, "has one column"),
        ("a.csv", "", None, "no sentence pairs"),
        ("a.csv", "en,de\n", None, "no sentence pairs"),
        ("a.csv", "en,de\na,b\n", "en,fr", "no column 'fr'.*'en', 'de'"),
        ("a.csv", "en,de\na,b\n", "1,3", "no column '3'"),
        ("a.csv", "en,de\na,b\n", "en", "the source and the target"),
        ("a.csv", "en,de\na,b\n", "en,1", "twice"),
        ("a.csv", "en,de\nA.,B.\nC.,D.\nYes, I.,Ja.\nNo, I.,Nein.\n", None, "put quotes"),
        ("a.csv", "en,de\nYes, I.,Ja.\nNo, I.,Nein.\nA, b.,C.\n", None, "put quotes"),
        ("a.csv", "id,text\n1,One.\n2,Two.\n", None, "no two columns of sentences"),
        ("a.jsonl", '{"en": "a", "de": "b"}\n', None, "is JSON"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, name, text, columns, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_pairs(tmp_path / name, PairOptions(columns=columns))


@pytest.mark.parametrize(
    "source", [3, [], [("a", "b", "c")], [("a", None)], ["a", "b", "c"], [("a", "b"), "cd"]]
)
def test_what_is_no_list_of_pairs_is_refused(source):
    with pytest.raises(InputError):
        read_pairs(source)


def test_columns_are_refused_where_there_is_no_table(tmp_path):
    with pytest.raises(InputError, match="--columns chooses from a table"):
        read_pair_corpus(aligned(tmp_path, "a\nb\n", "c\nd\n"), None, PairOptions(columns="2,1"))


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 3)), min_size=2, unique=True))
def test_the_split_loses_nothing_and_shares_no_source(numbers):
    pairs = read_pairs([("first", "a"), *((str(a), str(b)) for a, b in numbers)])
    train, valid = split_pairs(pairs)
    assert len(train) and len(valid) and len(train) + len(valid) == len(pairs)
    assert not set(train.sources) & set(valid.sources)


@given(st.text())
def test_a_sentence_is_one_line_to_any_reader(text):
    assert len(one_line(text).splitlines()) <= 1 and "\t" not in one_line(text)


def test_the_public_corpora_are_read_as_they_are(data):
    tatoeba = read_pairs(data / "tatoeba" / "cmn.txt")
    assert (len(tatoeba), tatoeba.sources[0], tatoeba.targets[0]) == (29_155, "Hi.", "嗨。")
    assert list(map(len, read_pair_corpus("multi30k"))) == [29_000, 1014]
