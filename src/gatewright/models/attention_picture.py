"""Where a translator looked as it wrote, drawn as SVG."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

_CELL, _LETTER, _MARGIN = 20, 8, 12


@dataclass(frozen=True)
class Alignment:
    """`weights[i, j]` is the attention on source token j while target token i is chosen. Rows sum to 1."""

    source: list[str]
    target: list[str]
    weights: np.ndarray

    def svg(self) -> str:
        return draw_attention([self])

    _repr_svg_ = svg


def draw_attention(alignments: Sequence[Alignment]) -> str:
    """One grid for each sentence, each below the last, with the source along its top."""
    parts: list[str] = []
    width = bottom = _MARGIN
    for alignment in alignments:
        source, target = list(map(_shown, alignment.source)), list(map(_shown, alignment.target))
        left, top = _MARGIN + _room(target), bottom + _room(source)
        for column, label in enumerate(source):
            place = f"translate({left + column * _CELL + 14} {top - 4}) rotate(-90)"
            parts.append(f'<text transform="{place}">{escape(label)}</text>')
        for row, label in enumerate(target):
            y = top + row * _CELL
            parts.append(f'<text x="{left - 4}" y="{y + 14}" text-anchor="end">{escape(label)}</text>')
        parts += [
            f'<rect x="{left + column * _CELL}" y="{top + row * _CELL}" width="{_CELL}" height="{_CELL}" '
            f'fill="#0072b2" fill-opacity="{alignment.weights[row, column]:.2f}"/>'
            for row, column in np.argwhere(alignment.weights >= 0.01)
        ]
        across, down = len(source) * _CELL, len(target) * _CELL
        parts.append(f'<path d="M{left} {top}h{across}v{down}h-{across}z" fill="none" stroke="#999"/>')
        width, bottom = max(width, left + across + _MARGIN), top + down + _MARGIN
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom}" '
        'font-family="sans-serif" font-size="13">\n<rect width="100%" height="100%" fill="white"/>'
    )
    return "\n".join([head, *parts, "</svg>\n"])


def _shown(piece: str) -> str:
    """XML cannot hold control characters, or the pieces that stand for raw bytes."""
    return "<end>" if piece == "\n" else "".join(c if c.isprintable() else "\ufffd" for c in piece.strip())


def _room(labels: list[str]) -> int:
    letters = (sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in label) for label in labels)
    return _LETTER * max(letters) + _MARGIN
