"""Compiles Triton source for a GPU, and launches it there. Nothing else here touches Triton or CUDA."""

import hashlib
import linecache
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget

from gatewright.compiler.cuda import helpers
from gatewright.compiler.cuda.code import Function

Launcher = Callable[..., None]
"""Takes a grid of (x, y) programs, then the function's arguments as integers."""


def define(function: Function) -> Callable[..., None]:
    """Triton reads a function's source through `inspect`, which finds it in the line cache."""
    name = f"<gatewright {hashlib.sha256(function.source.encode()).hexdigest()}>"
    linecache.cache[name] = (len(function.source), None, function.source.splitlines(keepends=True), name)
    names = dict(vars(helpers))
    exec(compile(function.source, name, "exec"), names)
    return names["kernel"]


@cache
def compile_for(function: Function, capability: int, device: int = 0) -> Any:
    """Needs no GPU. No argument's value is specialised on. The result is loaded on one `device` only."""
    if os.environ.get("GATEWRIGHT_SHOW_CODE"):
        sys.stderr.write(function.source)
    parameters = function.parameters
    source = triton.compiler.ASTSource(
        triton.JITFunction(define(function)),
        signature={parameter.name: parameter.type for parameter in parameters},
        attrs={(index,): [["tt.divisibility", 16]] for index, one in enumerate(parameters) if one.aligned},
    )
    options = {
        "num_warps": function.warps,
        "num_stages": 1,  # So no load moves across a meeting; the loops inside products ask for more.
        "launch_cooperative_grid": function.cooperative,
        "enable_fp_fusion": True,  # Triton's default depends on its version.
    }
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)


class Gpu:
    def __init__(self, device: torch.device) -> None:
        properties: Any = torch.cuda.get_device_properties(device)
        self.device = device
        self.name: str = properties.name
        self.processors: int = properties.multi_processor_count
        self.shared_bytes: int = properties.shared_memory_per_block_optin
        self.cache_bytes: int = properties.L2_cache_size
        self._capability = properties.major * 10 + properties.minor

    def current(self) -> AbstractContextManager[Any]:
        """Loading, launching and recording must happen inside this."""
        return torch.cuda.device(self.device)

    def load(self, function: Function) -> Launcher:
        compiled = compile_for(function, self._capability, self.device.index)
        compiled[1, 1, 1]  # Loads it now, since that may fail, and may not happen while a graph is recorded.
        return lambda grid, *arguments: compiled[(*grid, 1)](*arguments)

    def stream(self) -> int | None:
        """A number for the current stream; None while the caller records a graph of their own."""
        return None if torch.cuda.is_current_stream_capturing() else torch.cuda.current_stream().cuda_stream

    def record(self, launches: Callable[[], None]) -> Callable[[], None]:
        """A function that replays the launches as one CUDA graph."""
        graph = torch.cuda.CUDAGraph()
        recording = torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local")
        # Torch makes tensors for its generator here, and changes them later in any mode.
        with torch.inference_mode(False), recording:
            launches()
        return graph.replay
