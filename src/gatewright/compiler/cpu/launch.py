"""Compiles a kernel, and calls it with the addresses of tensors."""

import ctypes
import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from gatewright.compiler.backing import check_backed
from gatewright.compiler.cpu import jit, threads
from gatewright.compiler.cpu.division import FEW_ROWS, Division, divide
from gatewright.compiler.cpu.emit import emit
from gatewright.compiler.cpu.header import APART, KEPT, PACK, SHARED_ROWS, UNPACKED, Header
from gatewright.compiler.cpu.matmul import ROUTINES, products
from gatewright.compiler.cpu.memory import Layout, Pool
from gatewright.compiler.cpu.target import target
from gatewright.compiler.kernel import CHUNK, SIZES, STEP, TAPE, Kernel
from gatewright.compiler.layout import LINE

pool = Pool()
Arrays = Sequence[NDArray[Any]]


class Launch(NamedTuple):
    """All about a call that follows from its shape."""

    division: Division
    threads: int
    header: bytes
    workspace_bytes: int
    tape_bytes: int


class Routine:
    """A kernel in machine code."""

    def __init__(self, kernel: Kernel, constants: Sequence[float], int8: bool = False) -> None:
        self._definition = kernel, constants
        self._target = host = target()
        library = jit.load(f"{kernel.dtype} {int8}", host, lambda: products(host, kernel.dtype, int8), {})
        imports = {name: library(name) for name in ROUTINES}
        find = jit.load(repr(kernel), host, lambda: emit(kernel, host), imports)
        self.entry = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(find("entry"))
        self.layout = Layout(kernel)
        self.single_steps = lru_cache(1024)(self._single_steps)
        self._shrinkage = SIZES[kernel.dtype] if int8 else 1
        self.slots = kernel.slots
        self._constants = np.array(constants, np.float64)
        addresses = 3 + 3 * kernel.sequences + 4 * kernel.states + len(self.slots)
        self.arguments = struct.Struct(f"q{8 * len(Header._fields) - 8}s{addresses}q").pack

    def in_int8(self) -> "Routine":
        return Routine(*self._definition, int8=True)

    def prepare(
        self, division: Division, steps: int, batch: int, reverse: bool, kept: bool = False
    ) -> Launch:
        row_bytes, flat_rows = self.layout.row_bytes, self._target.flat.rows
        # Odd counts keep the arrays from lying a power of two apart.
        step_rows, tape_rows = division.group_rows | 1, division.rows | 1
        chunk_rows = division.chunk_steps * division.group_rows
        teams = division.threads if division.sharing == APART else 1
        team_bytes = step_rows * row_bytes[STEP] + (chunk_rows | 1) * row_bytes[CHUNK]
        team_bytes += self.layout.total_bytes * (teams > 1)
        header = Header(
            threads=division.threads,
            sharing=division.sharing,
            weights=KEPT if kept else PACK if division.rows > FEW_ROWS else UNPACKED,
            flat_loop=division.group_rows
            <= flat_rows * (division.threads if division.sharing == SHARED_ROWS else 1),
            flat_chunks=chunk_rows <= flat_rows,
            reverse=reverse,
            batch=batch,
            steps=steps,
            groups=division.groups,
            chunk_steps=division.chunk_steps,
            step_rows=step_rows,
            chunk_rows=chunk_rows | 1,
            tape_rows=tape_rows,
            team_bytes=team_bytes,
            table=division.table.ctypes.data,
            constants=self._constants.ctypes.data,
        )
        packed = struct.pack(f"{len(header) - 1}q", *header[1:])
        # A line more, for a vector that is loaded across the end.
        sizes = teams * team_bytes + LINE, tape_rows * row_bytes[TAPE] + LINE
        return Launch(division, division.threads, packed, *sizes)

    def _single_steps(self, rows: int, threads: int) -> list[Launch]:
        """One step has no direction, so `reverse` is free to alternate the order of reading weights."""
        division = divide(self.layout, 1, rows, None, threads, self._shrinkage)
        return [self.prepare(division, 1, rows, reverse, kept=True) for reverse in (False, True)]

    def run(self, launch: Launch, tape: int, addresses: list[int]) -> None:
        packed_bytes = self.layout.packed_bytes
        block = pool.take(packed_bytes + launch.workspace_bytes)
        count = launch.threads if launch.threads == 1 else min(launch.threads, threads.available())
        self.entry(
            self.arguments(
                count, launch.header, block.address + packed_bytes, block.address, tape, *addresses
            )
        )
        pool.give(block)


class Repeater:
    """Calls a routine one step at a time, on fixed arrays and on weights that it packs once."""

    def __init__(self, routine: Routine, weights: Sequence[Tensor]) -> None:
        self._routine, self._weights = routine, weights
        self._packed = pool.lend(routine.layout.packed_bytes)
        self._packed[:8] = 0

    def bind(self, sequences: Arrays, state: Arrays) -> None:
        """Takes contiguous arrays of (rows, width). Each step updates the state in place."""
        routine, rows = self._routine, len(sequences[0])
        self._threads = threads.available()
        launches = routine.single_steps(rows, self._threads)
        workspace = pool.lend(launches[0].workspace_bytes)
        addresses = [workspace.ctypes.data, self._packed.ctypes.data, 0]
        addresses += [number for array in sequences for number in (array.ctypes.data, 0, array.shape[1])]
        addresses += [number for array in state for number in (array.ctypes.data, array.shape[1])] * 2
        check_backed(self._weights)
        self._addresses = list(map(Tensor.data_ptr, self._weights))
        addresses += self._addresses
        self._calls = cycle(
            [routine.arguments(launch.threads, launch.header, *addresses) for launch in launches]
        )
        self._arrays, self._held = (sequences, state), (launches, workspace)

    def step(self) -> None:
        # `share_memory()` moves a weight's storage.
        if (
            threads.available() != self._threads
            or list(map(Tensor.data_ptr, self._weights)) != self._addresses
        ):
            self.bind(*self._arrays)
        self._routine.entry(next(self._calls))
