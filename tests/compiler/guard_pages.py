"""Runs random cells with a forbidden page next to all the memory that kernels get. A stray access kills it.

Usage: guard_pages.py FIRST_SEED LAST_SEED
"""

import ctypes
import faulthandler
import mmap
import sys
from random import Random
from types import SimpleNamespace

import numpy as np
import random_cells
import torch

from gatewright.compiler.cpu import division, header, launch
from gatewright.compiler.cpu.draw import draw
from gatewright.compiler.cpu.engine import CpuEngine
from gatewright.layers.step import CellStep

MPROTECT = ctypes.CDLL(None).mprotect
MPROTECT.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
FORBIDDEN = 256 * mmap.PAGESIZE  # Wide, so that a wrong stride does not jump over it.
SIDES = Random(0)


def guarded(content, writable=True):
    """A copy of an array that starts, or ends, at the edge of the memory that may be touched."""
    inner = -(-content.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * FORBIDDEN), np.uint8)
    start = FORBIDDEN + SIDES.choice([0, inner - content.nbytes])
    array = memory[start : start + content.nbytes].view(content.dtype).reshape(content.shape)
    array[...] = content
    assert not MPROTECT(memory.ctypes.data, len(memory), 0)
    assert not MPROTECT(memory.ctypes.data + FORBIDDEN, inner, mmap.PROT_READ | mmap.PROT_WRITE * writable)
    return array


def guard_kernels():
    """Scratch and results start as NaN, so that reading them early shows. All else is read-only."""
    new, run, bind, fresh = CpuEngine.new, CpuEngine.run, launch.Repeater.bind, {}

    def take(size):
        array = guarded(np.full(size, 255, np.uint8))
        return SimpleNamespace(size=size, bytes=array, address=array.ctypes.data)

    def new_and_noted(self, shape, dtype):
        tensor = new(self, shape, dtype).fill_(torch.nan)
        return fresh.setdefault(tensor.data_ptr(), tensor)

    def run_on_copies(self, course, backward, tape, by_row, slots):
        results = []

        def moved(tensor):
            memory = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
            copy = torch.from_numpy(guarded(memory.numpy(), tensor.data_ptr() in fresh))
            results.extend([(memory, copy)] * (tensor.data_ptr() in fresh))
            place = tensor.storage_offset(), tensor.shape, tensor.stride()
            return tensor.new_empty(0).set_(copy.untyped_storage(), *place)

        copies = {slot: moved(slots[slot]) for slot in self.routines[backward].slots}
        run(self, course, backward, tape if tape is None else moved(tape), list(map(moved, by_row)), copies)
        for memory, copy in results:
            memory.numpy()[...] = copy.numpy()
        fresh.clear()

    def bind_copies(self, sequences, state):
        self._weights = [torch.from_numpy(guarded(weight.numpy(), False)) for weight in self._weights]
        bind(self, list(map(guarded, sequences)), list(map(guarded, state)))

    launch.pool.take, launch.pool.give = take, lambda block: None
    CpuEngine.new, CpuEngine.run, launch.Repeater.bind = new_and_noted, run_on_copies, bind_copies


def divide_at_random(random):
    """Small cells would otherwise always get one thread, one group and one chunk."""
    sharing = random.choice([header.APART, header.SHARED_ROWS, header.SHARED_COLUMNS])
    division._sharing, division.WORK_PER_THREAD, division.OWN_CACHE = lambda *_: sharing, 1, 1
    division.GROUP_ROWS, division.CHUNK_ROWS = random.choice([1, 4, 64]), random.choice([1, 6, 256])
    torch.set_num_threads(random.choice([1, 2, 3]))


def decode(random, seed):
    rnn = random_cells.layer_of(random_cells.random_source(Random(seed)))
    cell, rows = rnn.cells[0], random.choice([1, 2, 9])
    inputs = {name: torch.zeros(1, rows, width) for name, width in cell.input_widths.items()}
    state = tuple(cell.initial_state(inputs["x"][0]))
    session = rnn._scanner.session(cell, CellStep(), inputs, state, int8=random.random() < 0.5)
    for count in (rows, 1, 11):
        session.select(np.zeros(count, np.int64))
        session.advance()
        session.advance()


def draw_tokens(random):
    odd = [np.nan, np.inf, -np.inf, 0.0, -1.0, 1.0, 3e38, 0.5]
    for size in range(1, 70):
        logits = np.array([random.choice(odd[2:] if size % 3 else odd) for _ in range(size)], np.float32)
        assert -1 <= draw(guarded(logits), random.choice(odd), random.choice(odd)) < size


if __name__ == "__main__":
    faulthandler.enable()
    guard_kernels()
    for seed in range(*map(int, sys.argv[1:])):
        print("seed", seed, flush=True)
        random = Random(-seed)
        divide_at_random(random)
        random_cells.check(seed, calls=4)
        draw_tokens(random)
        if seed % 3 == 0:
            decode(random, seed)
