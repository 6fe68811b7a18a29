"""Layers that run cells over sequences."""

from gatewright.compiler import linear, linear_cross_entropy
from gatewright.layers.dropins import GRU, LSTM, RNN
from gatewright.layers.recurrent import Recurrent

__all__ = ["GRU", "LSTM", "RNN", "Recurrent", "linear", "linear_cross_entropy"]
