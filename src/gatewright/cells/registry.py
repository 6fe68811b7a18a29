"""The built-in cells, by name."""

from gatewright.cells import lstm
from gatewright.cells.base import Cell

BUILT_IN: dict[str, type[Cell]] = {
    "lstm": lstm.LSTM,
    "peephole": lstm.Peephole,
    "coupled": lstm.Coupled,
    "cifg": lstm.CIFG,
}
