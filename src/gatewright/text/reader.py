"""The one way from bytes to text: NFC, LF line ends, no byte order mark."""

import codecs
import gzip
import os
import re
import sys
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from io import BufferedIOBase
from itertools import chain
from os import PathLike
from typing import BinaryIO

import webencodings

from gatewright.errors import InputError
from gatewright.text.limits import MAX_LINE_CHARACTERS

File = str | PathLike[str] | BinaryIO

BLOCK_BYTES = 1 << 18
STANDARD_INPUT = "-"

_DOCUMENTS = {
    b"%PDF-": "a PDF file",
    b"PK\x03\x04": "a Word, Excel or zip file",
    b"\xd0\xcf\x11\xe0": "a Word or Excel file",
    b"{\\rtf": "a Word (RTF) file",
}
_CRLF = re.compile(r"(?<!\r)\r+\n")


def normalize(text: str) -> str:
    """Give a string the form in which files are read."""
    if not isinstance(text, str):
        raise InputError(f"expected text and got {type(text).__name__}: give a string")
    if text.isascii() and "\r" not in text:
        return text
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"the text holds an undecoded byte at character {error.start + 1}: check its encoding"
        ) from None
    return _clean(text, cr_ends_lines="\n" not in text)


def read_blocks(file: File, encoding: str | None = None) -> Iterator[str]:
    """A file's text, in blocks of bounded size that need not end with a line."""
    name = _name_of(file)
    line, held, cr_ends_lines = 1, "", None
    try:
        decoded, _ = webencodings.iter_decode(_read_bytes(file), _codec(encoding), errors="strict")
        for block in decoded:
            if "\0" in block:
                raise _binary(name, line + block.count("\n", 0, block.index("\0")))
            if cr_ends_lines is None:
                cr_ends_lines = "\n" not in block and "\r" in block[:-1]
            line += block.count("\n")
            block = held + block
            cut = _last_boundary(block)
            held = block[cut:]
            yield _clean(block[:cut], cr_ends_lines)
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        if b"\0" in error.object and not error.encoding.startswith("utf-16"):
            raise _binary(name, line) from None
        raise InputError(
            f"{name}, line {line}: byte 0x{error.object[error.start]:02x} is not "
            f"{encoding or error.encoding} text: name the file's encoding, "
            "as in --encoding cp1252 or --encoding gb18030"
        ) from None
    except UnicodeError as error:
        raise InputError(f"{name} is not {encoding} text ({error}): give another --encoding") from None
    yield _clean(held, cr_ends_lines=bool(cr_ends_lines) or held.endswith("\r"))


def read_file(file: File, encoding: str | None = None) -> str:
    """A file's whole text."""
    return "".join(read_blocks(file, encoding))


def read_lines(file: File, encoding: str | None = None) -> Iterator[str]:
    """Every line of a file, blank ones too, without its line end."""
    return split_lines(read_blocks(file, encoding), _name_of(file))


def split_lines(blocks: Iterable[str], name: str) -> Iterator[str]:
    """The lines of a text that comes in blocks. Only LF ends a line."""
    parts: list[str] = []
    length = 0
    for block in blocks:
        first, *rest = block.split("\n")
        parts.append(first)
        length += len(first)
        if length > MAX_LINE_CHARACTERS:
            raise InputError(f"{name} has a line of over {MAX_LINE_CHARACTERS:,} characters: break it up")
        if rest:
            yield "".join(parts)
            parts = [rest.pop()]
            length = len(parts[0])
            yield from rest
    if length:
        yield "".join(parts)


def join_lines(lines: Iterable[str]) -> Iterator[str]:
    """Lines, each with its end, as blocks."""
    batch: list[str] = []
    length = 0
    for line in lines:
        batch += (line, "\n")
        length += len(line) + 1
        if length > BLOCK_BYTES:
            yield "".join(batch)
            batch, length = [], 0
    yield "".join(batch)


def are_aligned(files: Sequence[Sequence[str]]) -> bool:
    """Whether files have equally many lines. Blank ones past the shortest's end are an editor's doing."""
    length = min(map(len, files))
    return not any(line.strip() for lines in files for line in lines[length:])


def _name_of(file: File) -> str:
    name = str(file if isinstance(file, str | PathLike) else getattr(file, "name", "the input"))
    return "standard input" if name in (STANDARD_INPUT, "<stdin>") else name


def _binary(name: str, line: int) -> InputError:
    return InputError(
        f"{name} is a binary file, not text (see line {line}): "
        "leave it out, or give --encoding utf-16-le if that is what it is"
    )


def _codec(encoding: str | None) -> webencodings.Encoding:
    name = encoding or "utf-8"
    try:
        "".encode(name)  # Unlike a lookup, this also refuses codecs that are not for text, such as "hex".
    except (LookupError, ValueError):
        raise InputError(f"--encoding {name} is unknown: give a name such as cp1252 or shift_jis") from None
    return webencodings.Encoding(name, codecs.lookup(name))


def _read_bytes(file: File) -> Iterator[bytes]:
    name = _name_of(file)
    try:
        with ExitStack() as stack:
            stream: BinaryIO | BufferedIOBase
            if not isinstance(file, str | PathLike):
                stream = file
            elif str(file) == STANDARD_INPUT:
                stream = sys.stdin.buffer
            else:
                opener = gzip.open if name.lower().endswith(".gz") else open
                stream = stack.enter_context(opener(os.path.expanduser(file), "rb"))  # noqa: PTH111 (never raises)
            first = stream.read(BLOCK_BYTES)
            for signature, kind in _DOCUMENTS.items():
                if first.startswith(signature):
                    raise InputError(f"{name} is {kind}, not text: save it as plain text, or leave it out")
            yield from chain([first], iter(lambda: stream.read(BLOCK_BYTES), b""))
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{name} is not a whole gzip file: download or compress it again") from None
    except OSError as error:
        raise InputError(f"cannot read {name} ({error.strerror}): check the path") from None


def _last_boundary(block: str) -> int:
    """Where to cut so that no CRLF, and no character that is still being composed, is split."""
    for cut in range(len(block) - 1, max(len(block) - 64, 0), -1):
        before, after = block[max(cut - 2, 0) : cut], block[cut]
        apart = _nfc(before) + _nfc(after) == _nfc(before + after)
        if apart and before[-1] != "\r" and not unicodedata.combining(after):
            return cut
    return max(len(block) - 64, 0)


def _nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _clean(text: str, cr_ends_lines: bool) -> str:
    if "\r" in text:
        text = text.replace("\r\n", "\n") if "\r\r" not in text else _CRLF.sub("\n", text)
        # Among LF line ends, a lone CR is a stray: a new line there would misalign parallel files.
        text = text.replace("\r", "\n" if cr_ends_lines else " ")
    return _nfc(text.replace("\ufeff", ""))
