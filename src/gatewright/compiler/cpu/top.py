"""Finds a beam's best extensions in one native pass. NumPy reads the logits several times for that."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np

from gatewright.compiler.cpu import jit
from gatewright.compiler.cpu.builder import Module, Value, Variable, vector
from gatewright.compiler.cpu.target import target


def top(logits: np.ndarray, offsets: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each group's `count` largest sums of a logit and its row's offset, best first, and their flat places.

    `offsets` is [groups, rows in each]. Ties go to the earlier place. A list that runs out of finite sums
    is filled with -inf, at its group's first place.
    """
    groups, rows = offsets.shape
    logits = np.ascontiguousarray(logits, np.float32).reshape(groups, rows, -1)
    offsets = np.ascontiguousarray(offsets, np.float64)
    sums = np.full((groups, count), -np.inf)
    places = np.repeat(np.arange(groups, dtype=np.int64)[:, None] * logits[0].size, count, 1)
    _native()(*(array.ctypes.data for array in (logits, offsets, sums, places)), *logits.shape, count)
    return sums, places


@cache
def _native() -> Callable[..., None]:
    host = target()
    address = jit.load("top", host, lambda: _write(host.lanes("f32")), {})("top")
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, *[ctypes.c_int64] * 4)(address)


def _write(lanes: int) -> Module:
    module = Module()
    code = module.function("top", "ptr ptr ptr ptr i64 i64 i64 i64")
    logits, offsets, all_sums, all_places, groups, rows, size, count = code.parameters

    def beats_last(place: Value, width: int) -> tuple[Value, Value]:
        """The sums from a place on, and whether any belongs in the list."""
        found = (logits + 4 * place).load(vector(width, "float")).convert("fpext", "double")
        found += (offsets + 8 * row).load("double").splat(width)
        above = found > (sums + 8 * (count - 1)).load("double").splat(width)
        return found, code.emit(f"i{width}", f"bitcast {above} to i{width}").ne(0)

    def insert(found: Value, place: Value) -> None:
        rank = Variable(count - 1)
        with code.repeat(
            lambda: (rank.get() > 0) & ((sums + 8 * (rank.get() - 1).max(0)).load("double") < found)
        ):
            for entries in (sums, places):
                (entries + 8 * rank.get()).store((entries + 8 * (rank.get() - 1)).load())
            rank.set(rank.get() - 1)
        (sums + 8 * rank.get()).store(found)
        (places + 8 * rank.get()).store(place)

    with code.loop(0, groups) as group, code.loop(group * rows, (group + 1) * rows) as row:
        sums, places = all_sums + 8 * group * count, all_places + 8 * group * count
        for column, width in code.vectors(size, lanes):
            start = row * size + column
            with code.when(beats_last(start, width)[1]), code.loop(start, start + width) as place:
                found, belongs = beats_last(place, 1)
                with code.when(belongs):
                    insert(found.only(), place)
    return module
