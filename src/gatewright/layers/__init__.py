"""Layers that run cells over sequences."""

from gatewright.compiler import linear, linear_cross_entropy
from gatewright.layers.arguments import as_tuple
from gatewright.layers.dropins import GRU, LSTM, RNN
from gatewright.layers.recurrent import Recurrent, keep_mask

__all__ = ["GRU", "LSTM", "RNN", "Recurrent", "as_tuple", "keep_mask", "linear", "linear_cross_entropy"]
