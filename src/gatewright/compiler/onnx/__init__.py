"""The ONNX back end. It needs the `export` extra."""

from gatewright.compiler.onnx.operators import OPERATORS
from gatewright.compiler.onnx.step import OnnxStep
from gatewright.compiler.onnx.writer import Writer

__all__ = ["OPERATORS", "OnnxStep", "Writer"]
