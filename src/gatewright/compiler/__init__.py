"""Turns a step written in PyTorch into one native call over a whole sequence."""

from gatewright.compiler.eager import Step, Tensors
from gatewright.compiler.scanner import Scanner, recurrent_entries

__all__ = ["Scanner", "Step", "Tensors", "recurrent_entries"]
