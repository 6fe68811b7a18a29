"""Turns a step written in PyTorch into one native call over a whole sequence."""

from gatewright.compiler.dense import linear, linear_cross_entropy
from gatewright.compiler.eager import Step, Tensors
from gatewright.compiler.recurrence import recurrent_entries
from gatewright.compiler.scanner import Scanner

__all__ = ["Scanner", "Step", "Tensors", "linear", "linear_cross_entropy", "recurrent_entries"]
