"""Turns a step written in PyTorch into one native call over a whole sequence."""

from gatewright.compiler.eager import Step, Tensors
from gatewright.compiler.recurrence import recurrent_entries
from gatewright.compiler.scanner import Scanner

__all__ = ["Scanner", "Step", "Tensors", "recurrent_entries"]
