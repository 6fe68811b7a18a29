"""The cells: equations only."""

from gatewright.cells.base import Cell
from gatewright.cells.options import cell_options
from gatewright.cells.registry import BUILT_IN
from gatewright.cells.spec import CellSpec, resolve

__all__ = ["BUILT_IN", "Cell", "CellSpec", "cell_options", "resolve"]
