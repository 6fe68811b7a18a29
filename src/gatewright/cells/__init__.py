"""The cells: equations only."""

from gatewright.cells.base import Cell

__all__ = ["Cell"]
