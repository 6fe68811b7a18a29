"""Collects the nodes and weights of an ONNX graph."""

import hashlib
from itertools import count
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

OPSET = 18


class Writer:
    """An ONNX graph in the making. Values are names; calling it adds an operator."""

    def __init__(self, outer: "Writer | None" = None) -> None:
        self.graph = onnx.GraphProto(name="step" if outer else "gatewright")
        self._root: Writer = outer._root if outer else self
        self._numbers = count()
        self._constants: dict[Any, str] = {}

    def __call__(self, operator: str, *args: Any, **attributes: Any) -> str:
        """An argument that is not a name is a constant."""
        names = [arg if isinstance(arg, str) else self.constant(arg) for arg in args]
        self.graph.node.append(helper.make_node(operator, names, [self.name(operator)], **attributes))
        return self.graph.node[-1].output[0]

    def name(self, stem: str) -> str:
        return f"{stem}_{next(self._root._numbers)}"

    def constant(self, values: Any) -> str:
        """Equal arrays are stored once, which covers tied weights."""
        array = values.detach().numpy() if isinstance(values, Tensor) else np.asarray(values)
        key = (array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest())
        known = self._root._constants
        if key not in known:
            known[key] = self.name("Constant")
            self._root.graph.initializer.append(numpy_helper.from_array(array, known[key]))
        return known[key]

    def cast(self, value: str, dtype: torch.dtype) -> str:
        return self("Cast", value, to=element_type(dtype))

    def input(self, name: str, dtype: torch.dtype, *shape: int | str | None) -> str:
        self.graph.input.append(helper.make_tensor_value_info(name, element_type(dtype), shape))
        return name

    def output(self, name: str, value: str, dtype: torch.dtype, *shape: int | str | None) -> None:
        self.graph.node.append(helper.make_node("Identity", [value], [name]))
        self.graph.output.append(helper.make_tensor_value_info(name, element_type(dtype), shape))

    def finish(self) -> bytes:
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model_gen_version(self.graph, opset_imports=opsets, producer_name="gatewright")
        return model.SerializeToString()


def element_type(dtype: torch.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=dtype).numpy().dtype)
