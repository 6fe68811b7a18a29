import gzip
import io
import unicodedata
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatewright.errors import GatewrightError, InputError
from gatewright.extras import require
from gatewright.text import normalize, read_file, read_lines, read_text, reader

CLEAN = "Café naïve\n\n\tzwei  Wörter 😀 한국어\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bom.txt", CLEAN.encode("utf-8-sig")),
        ("little.txt", ("\ufeff" + CLEAN).encode("utf-16-le")),
        ("big.txt", ("\ufeff" + CLEAN).encode("utf-16-be")),
        ("windows.txt", CLEAN.replace("\n", "\r\n").encode()),
        ("twice.txt", CLEAN.replace("\n", "\r\r\n").encode()),
        ("mac.txt", CLEAN.replace("\n", "\r").encode()),
        ("decomposed.txt", unicodedata.normalize("NFD", CLEAN).encode()),
        ("unended.txt", CLEAN[:-1].encode()),
        ("padded.txt", (CLEAN + "\n \n\n").encode()),
        ("PACKED.TXT.GZ", gzip.compress(CLEAN.encode(), mtime=0)),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_text(tmp_path / name).read() == CLEAN


@given(st.text("ae\u0301\u0323\r\n \u1100\u1161\u11a8😀", max_size=40), st.integers(4, 9))
def test_the_text_does_not_depend_on_where_blocks_end(text, block):
    text = "\n" + text + "\n"
    with mock.patch.object(reader, "BLOCK_BYTES", block):
        assert read_file(io.BytesIO(text.encode())) == normalize(text)


def test_a_stray_byte_gets_file_line_and_option(tmp_path):
    path = tmp_path / "novel.txt"
    path.write_bytes(b"a plain line\n" * 30_000 + b"it\x92s\n")
    with pytest.raises(InputError, match=r"novel\.txt, line 30001: byte 0x92.*--encoding"):
        read_file(path)
    assert read_file(path, "cp1252").endswith("it\u2019s\n")


def test_a_byte_order_mark_outranks_the_named_encoding():
    assert read_file(io.BytesIO("é\n".encode("utf-8-sig")), "latin-1") == "é\n"


def test_a_latin_1_book_needs_and_takes_its_encoding(data):
    with pytest.raises(InputError, match=r"22367-8\.txt, line \d+.*--encoding"):
        read_file(data / "books/22367-8.txt")
    assert read_file(data / "books/22367-8.txt", "latin-1") == (data / "books/22367-8.txt").read_text(
        "latin-1"
    )


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("paper.pdf", b"%PDF-1.7\n", "PDF"),
        ("letter.docx", b"PK\x03\x04\x14\0", "Word"),
        ("letter.doc", b"\xd0\xcf\x11\xe0\xa1", "Word"),
        ("photo.png", b"\x89PNG\r\n\x1a\n\0\0\0\r", "binary"),
        ("zeros.bin", b"abc\0\0", "binary"),
        ("half.gz", gzip.compress(b"some text" * 100, mtime=0)[:20], "gzip"),
    ],
)
def test_what_is_not_text_is_refused_by_name(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} is .*{cause}"):
        read_text(tmp_path)


@pytest.mark.parametrize("encoding", ["klingon", "hex"])
def test_an_unknown_encoding_is_refused(encoding):
    with pytest.raises(InputError, match="unknown"):
        read_file(io.BytesIO(b"text"), encoding)


def test_only_a_line_feed_ends_a_line_and_blank_lines_stay():
    content = "one\rmore\n\ntwo\u2028more\x0c\n\n".encode()
    assert list(read_lines(io.BytesIO(content))) == ["one more", "", "two\u2028more\x0c", ""]


def test_a_line_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(reader, "MAX_LINE_CHARACTERS", 10)
    with pytest.raises(InputError, match="over 10 characters"):
        list(read_lines(io.BytesIO(b"x" * 20)))


def test_a_stray_nul_gets_its_line():
    with pytest.raises(InputError, match=r"binary.*line 3"):
        read_file(io.BytesIO(b"one\ntwo\nthree\0\n"))


def test_a_missing_library_gets_the_install_command():
    with pytest.raises(GatewrightError, match=r'pip install "\.\[vectors\]"'):
        require("a_library_that_is_absent", "vectors")
