import csv
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatewright.errors import InputError
from gatewright.text import ReadOptions, Text, read_corpus, read_rows, read_text, split_text


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content, "utf-8")
    return folder / name


def test_a_folder_is_read_in_order_without_its_hidden_files(tmp_path):
    folder = tmp_path / ".my [texts] *"
    hidden = dict.fromkeys([".DS_Store", ".git/HEAD", "Thumbs.db", "__MACOSX/a.txt", "a.txt~"], "\0")
    write(folder, {"c/d.txt": "three", "B.TXT": "two\n\n", "a.txt": "one", "empty.txt": "", **hidden})
    assert read_text(folder).read() == "one\ntwo\nthree\n"


def test_linked_folders_are_read_once_and_a_model_among_the_texts_is_not(tmp_path):
    write(tmp_path, {"texts/a.txt": "one", "elsewhere/b.txt": "two", "texts/model/model.json": "{}"})
    (tmp_path / "texts/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "texts")
    assert read_text(tmp_path / "texts").read() == "one\ntwo\n"


@pytest.mark.parametrize("content", ["", " \n\n", "\ufeff"])
def test_an_empty_file_is_refused(tmp_path, content):
    with pytest.raises(InputError, match=r"no text in .*a\.txt"):
        read_text(write(tmp_path, {"a.txt": content}))


def test_a_list_of_paths_is_files_and_a_mistyped_one_is_an_error(tmp_path):
    write(tmp_path, {"a.txt": "one", "b.txt": "two"})
    assert read_text([str(tmp_path / "b.txt"), str(tmp_path / "a.txt")]).read() == "two\none\n"
    with pytest.raises(InputError, match=r"no file or folder .*c\.txt"):
        read_text([str(tmp_path / "a.txt"), str(tmp_path / "c.txt")])
    with pytest.raises(InputError, match="no file or folder"):
        read_text(["mistyped.txt"])


def test_strings_are_items_unless_most_of_them_hold_line_breaks():
    names = read_text(iter(["Ada\n", "", " Zoe\u0308\0", "A\nB"]))
    assert (names.read(), names.items) == ("Ada\nZoë\nA B\n", True)
    tales = read_text(["Once\nupon", "a time"])
    assert (tales.read(), tales.items) == ("Once\nupon\na time\n", False)
    assert read_text(["Once\nupon", "a time"], ReadOptions(lines=True)).read() == "Once upon\na time\n"


@pytest.mark.parametrize("source", [[1, 2], 3, [b"bytes"], ["stray \udc92"], []])
def test_what_is_not_strings_is_refused(source):
    with pytest.raises(InputError):
        read_text(source)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.csv", 'id,title\n1,"Red, White"\n2,Blue\n'),
        ("SEMI.CSV", "id;Title \n1;Red, White\n2;Blue\n;\n"),
        ("titled.csv", 'Title,\nFilms, 1994\n\nid,title\n1,"Red, White"\n3,\n2,Blue'),
        ("excel.csv", "sep=;\nid;title\n1;Red, White\n2;Blue\n"),
        ("single.csv", 'My films\ntitle\n"Red, White"\nBlue\n'),
        ("unquoted.csv", "title\nRed, White\nBlue\n"),
        ("tabs.tsv", "title\tid\nRed, White\t1\nBlue\t2\n"),
        ("rows.jsonl", '{"title": "Red, White"}\n\n{"title": null}\n{"id": 1}\n{"title": "Blue"}\n'),
    ],
)
def test_a_column_reads_the_same_however_the_table_was_saved(tmp_path, name, content):
    text = read_text(write(tmp_path, {name: content}), ReadOptions(column="title"))
    assert (text.read(), text.items) == ("Red, White\nBlue\n", True)


@pytest.mark.parametrize(
    ("name", "content", "column", "message"),
    [
        ("a.csv", "id,title\n1,x\n", None, "--column.*'id', 'title'"),
        ("a.csv", "id,title\n1,x\n", "name", "no column 'name'"),
        ("a.csv", "id,title\n1,x\n", 3, "no column 3"),
        ("a.csv", "id,title\n1,x\n2,Red, White\n", "title", "line 3: 3 cells"),
        ("a.csv", 'id,title\n1,"open\n2,x\n', "title", "line 2.*quote"),
        ("a.jsonl", '{"title": "x"}\n', None, "--column.*'title'"),
        ("a.jsonl", '{"title": "x"}\n{"title\n', "title", "line 2"),
        ("a.jsonl", '{"title": ["x"]}\n', "title", "not text"),
    ],
)
def test_a_doubtful_table_gets_its_cause(tmp_path, name, content, column, message):
    with pytest.raises(InputError, match=message):
        read_text(write(tmp_path, {name: content}), ReadOptions(column=column))


def test_an_entry_that_equals_the_column_name_is_no_header(tmp_path):
    path = write(tmp_path, {"a.csv": ",word,count\n0,the,9\n1,word,2\n"})
    assert read_text(path, ReadOptions(column="word")).read() == "the\nword\n"


def test_quotes_in_a_tab_separated_corpus_are_text(tmp_path):
    path = write(tmp_path, {"pairs.txt": 'Pairs\n"Go," he said.\t"Geh\n"Now."\tJetzt."\n'})
    assert list(read_rows(path)) == [['"Go," he said.', '"Geh'], ['"Now."', 'Jetzt."']]
    assert read_text(path, ReadOptions(column=2)).read() == '"Geh\nJetzt."\n'


def test_a_long_cell_is_read_and_the_limit_of_csv_is_left_alone(tmp_path):
    limit = csv.field_size_limit()
    path = write(tmp_path, {"a.csv": "text\n" + "x" * 2 * limit})
    assert read_text(path, ReadOptions(column="text")).size == 2 * limit + 1
    assert csv.field_size_limit() == limit


def test_tatoeba_reads_as_it_is(data):
    lines = (data / "tatoeba/cmn.txt").read_text("utf-8-sig").strip().split("\n")
    rows = list(read_rows(data / "tatoeba/cmn.txt"))
    assert [row[0] for row in rows] == [line.split("\t")[0] for line in lines]


@given(st.text("a 语😀\n", min_size=8, max_size=60))
def test_running_text_validates_on_its_tail(string):
    train, valid = split_text(Text.of(string))
    assert train.size and valid.size
    assert train.read() + valid.read() == string


def test_sorted_items_validate_on_a_sample_and_copies_stay_together():
    items = [f"{number:04}" for number in range(1000)] * 2
    train, valid = (list(part.lines()) for part in read_corpus(items))
    assert sorted(train + valid) == sorted(items)
    assert not set(train) & set(valid)
    assert len(valid) == 200
    assert len({item[:2] for item in valid}) == 10


def test_one_item_many_times_still_splits():
    assert [set(part.lines()) for part in read_corpus(["the same"] * 20)] == [{"the same"}] * 2


def test_the_fingerprint_follows_content_alone(tmp_path):
    write(tmp_path, {"a.txt": "one\r\n", "b.txt": "two"})
    text = pickle.loads(pickle.dumps(read_text(tmp_path)))
    assert text.fingerprint() == Text.of("one\ntwo\n").fingerprint() != Text.of("one\ntwO\n").fingerprint()


def test_statistics_count_bytes_and_different_characters():
    found = Text.of("语 a\na b\n").statistics()
    assert (found.size, found.alphabet) == (10, 5)
