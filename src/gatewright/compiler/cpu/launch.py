"""Compiles a kernel, and calls it with the addresses of tensors."""

import ctypes
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gatewright.compiler.cpu import jit, threads
from gatewright.compiler.cpu.division import FEW_ROWS, Division
from gatewright.compiler.cpu.emit import APART, PACK, UNPACKED, Header, emit
from gatewright.compiler.cpu.matmul import Products
from gatewright.compiler.cpu.memory import Layout, Pool
from gatewright.compiler.cpu.target import target
from gatewright.compiler.kernel import CHUNK, STEP, TAPE, Kernel

CHUNK_ROWS = 256

pool = Pool()


class Launch(NamedTuple):
    """All about a call that follows from its shape."""

    division: Division
    header: Header
    packed_header: bytes
    workspace_bytes: int
    tape_bytes: int


class Routine:
    def __init__(self, kernel: Kernel, sequences: int, states: int, constants: Sequence[float]) -> None:
        host = target()
        products = jit.load(kernel.dtype, host, lambda: Products(host, kernel.dtype).module, {})
        imports = {name: products(name) for name in ("multiply", "dot", "pack")}
        identity = repr((kernel, sequences, states))
        find = jit.load(identity, host, lambda: emit(kernel, sequences, states, host), imports)
        self.entry = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(find("entry"))
        self.layout = Layout(kernel)
        self.slots = kernel.weight_slots + [slot for slot, _ in kernel.totals]
        self._constants = np.array(constants, np.float64)
        self._format = struct.Struct(
            f"q{8 * len(Header._fields) - 8}s{3 + 3 * sequences + 4 * states + len(self.slots)}q"
        )

    def prepare(self, division: Division, steps: int, batch: int, reverse: bool) -> Launch:
        row_bytes = self.layout.row_bytes
        chunk_steps = min(steps, max(1, CHUNK_ROWS // division.group_rows))
        # Odd counts keep the arrays from lying a power of two apart.
        step_rows, chunk_rows, tape_rows = (
            division.group_rows | 1,
            chunk_steps * division.group_rows | 1,
            division.rows | 1,
        )
        teams = division.threads if division.sharing == APART else 1
        team_bytes = (
            step_rows * row_bytes[STEP]
            + chunk_rows * row_bytes[CHUNK]
            + self.layout.total_bytes * (teams > 1)
        )
        header = Header(
            threads=division.threads,
            sharing=division.sharing,
            weights=PACK if division.rows > FEW_ROWS else UNPACKED,
            reverse=reverse,
            batch=batch,
            steps=steps,
            groups=division.groups,
            chunk_steps=chunk_steps,
            step_rows=step_rows,
            chunk_rows=chunk_rows,
            tape_rows=tape_rows,
            team_bytes=team_bytes,
            table=division.table.ctypes.data,
            constants=self._constants.ctypes.data,
        )
        packed = struct.pack(f"{len(header) - 1}q", *header[1:])
        return Launch(division, header, packed, teams * team_bytes, tape_rows * row_bytes[TAPE])

    def run(self, launch: Launch, tape: int, addresses: list[int]) -> None:
        block = pool.take(self.layout.packed_bytes + launch.workspace_bytes)
        count = min(launch.header.threads, threads.available())
        workspace = block.address + self.layout.packed_bytes
        self.entry(self._format.pack(count, launch.packed_header, workspace, block.address, tape, *addresses))
        pool.give(block)
