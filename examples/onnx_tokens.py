"""Text to pieces and back, from a tokenizer's description in export.json. It needs only Python."""

import re
import unicodedata

FIRST_BYTE = 0xDC00  # bpe writes byte b, of a character that it never saw, as the code point FIRST_BYTE + b.


class Tokens:
    def __init__(self, description):
        self.description = description
        self.kind, self.pieces, self.end = description["kind"], description["pieces"], description["end"]
        self.index = {piece: number for number, piece in enumerate(self.pieces)}

    def ids(self, pieces):
        return [self.index.get(piece, self.description["unknown"]) for piece in pieces]

    def split(self, text):
        text = unicodedata.normalize("NFC", re.sub(r"\r*\n|\r", "\n", text).replace("\ufeff", ""))
        if self.description["lowercase"]:
            text = text.lower()
        if self.kind == "char":
            return list(text)
        if self.kind == "pair":
            pairs = re.findall(r"..?|\n", text)
            return [piece for pair in pairs for piece in ([pair] if pair in self.index else pair)]
        if self.kind == "whitespace":
            return re.findall(r"\S+|\n", text)
        if self.kind == "word":
            tidy = "\n".join(" ".join(line.split()) for line in text.split("\n"))
            return re.findall(self.description["split"], tidy)
        return [piece for word in re.findall(self.description["split"], text) for piece in self.merge(word)]

    def merge(self, word):
        """Joins the two neighbours whose piece has the lowest id, until none can be joined."""
        parts = list(word)
        while found := [
            (self.index[pair], at)
            for at in range(len(parts) - 1)
            if (pair := parts[at] + parts[at + 1]) in self.index
        ]:
            at = min(found)[1]
            parts[at] += parts.pop(at + 1)
        for part in parts:
            yield from [part] if part in self.index else [chr(FIRST_BYTE + byte) for byte in part.encode()]

    def is_word(self, piece):
        """Whether a space goes between this piece and another of its sort."""
        if self.kind == "word":
            return re.fullmatch(self.description["word"], piece) is not None
        return self.kind == "whitespace" and piece != "\n"

    def join(self, pieces):
        data, after_word = bytearray(), False
        for piece in pieces:
            byte, word = ord(piece[0]) - FIRST_BYTE, self.is_word(piece)
            data += bytes([byte]) if 0 <= byte < 256 else b" " * (after_word and word) + piece.encode()
            after_word = word
        return data.decode(errors="ignore")
