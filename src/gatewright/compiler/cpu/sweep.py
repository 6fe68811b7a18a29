"""Writes one fused pass along a row."""

from collections.abc import Callable
from contextlib import nullcontext
from math import gcd

import numpy as np

from gatewright.compiler.cpu.builder import SCALARS, Function, Value, Variable, vector
from gatewright.compiler.cpu.maths import OPERATIONS
from gatewright.compiler.kernel import SIZES, Instruction, Place, Sweep

_FOLDS = {"sum": (0.0, OPERATIONS["add"]), "amax": (float("-inf"), OPERATIONS["maximum"])}
_RUNNING = ("cumsum", "reverse_cumsum")
_MOST_INTERLEAVED = 120
_LEAST_STRETCH = 4

Locate = Callable[[Place, bool], Value]
"""The address of a place in the row at hand, to read or (if true) to write."""


def emit_sweep(code: Function, sweep: Sweep, locate: Locate, constants: Value, native_lanes: int) -> None:
    """No pass reads what it writes, so the last vector can overlap its neighbour and needs no mask."""
    running = any(step.op in _RUNNING for step in sweep.code)
    length, slopes = (sweep.width, {}) if running else _stretches(sweep)
    lanes = 1 if running else _lanes(length, len(sweep.code), native_lanes)
    addresses = {
        index: locate(step.place, step.op not in ("load", "gather"))
        for index, step in enumerate(sweep.code)
        if step.place
    }
    values: dict[int, Value] = {}

    def run(index: int, step: Instruction, lanes: int, column: Value | int) -> None:
        args = [values[arg].splat(lanes) for arg in step.args]
        type = vector(lanes, SCALARS[step.dtype])
        if step.op == "const":
            values[index] = _constant(step, constants)
        elif step.op == "load":
            values[index] = (addresses[index] + column * SIZES[step.dtype]).load(type)
        elif step.op == "count":
            first = code.value(column + step.constant).convert("trunc", "i32").splat(lanes)
            values[index] = (first + code.lane_numbers(lanes)).convert("sitofp", SCALARS[step.dtype])
        elif index in slopes:
            first = (code.table(step.constant[::length]) + stretch * 4).load("i32").convert("sext", "i64")
            address = addresses[index] + (first + within * slopes[index]) * SIZES[step.dtype]
            values[index] = address.load(type if slopes[index] else vector(1, SCALARS[step.dtype]))
        elif step.op == "gather":
            columns = (code.table(step.constant) + column * 4).load(vector(lanes, "i32"))
            values[index] = addresses[index].gather(SCALARS[step.dtype], columns)
        elif step.op == "store":
            (addresses[index] + column * SIZES[step.dtype]).store(args[0])
        elif step.op in _FOLDS:
            fresh = code.lane_numbers(lanes) >= (start - within).convert("trunc", "i32").splat(lanes)
            term = fresh.select(args[0], _FOLDS[step.op][0]) if length % lanes else args[0]
            totals[index].set(_FOLDS[step.op][1](totals[index].get(), term))
        elif step.op in _RUNNING:
            totals[index].set(totals[index].get() + args[0])
            (addresses[index] + column * SIZES[step.dtype]).store(totals[index].get())
        else:
            values[index] = OPERATIONS[step.op](*args)

    totals = {
        index: Variable(code.value(_FOLDS.get(step.op, [0.0])[0], vector(lanes, SCALARS[step.dtype])))
        for index, step in enumerate(sweep.code)
        if step.op in _FOLDS or step.op in _RUNNING
    }
    for index, step in enumerate(sweep.code):
        if step.scalar:
            run(index, step, 1, 0)
    stretches = code.loop(0, sweep.width // length) if length < sweep.width else nullcontext(code.value(0))
    with stretches as stretch, code.loop(0, length, lanes) as start:
        within = start.min(length - lanes) if length % lanes else start
        column = within + stretch * length if length < sweep.width else within
        if any(step.op == "reverse_cumsum" for step in sweep.code):
            column = sweep.width - 1 - start
        for index, step in enumerate(sweep.code):
            if not step.scalar:
                run(index, step, lanes, column)
    for index, total in totals.items():
        if sweep.code[index].op in _FOLDS:
            addresses[index].store(total.get().fold(_FOLDS[sweep.code[index].op][1]))


def _stretches(sweep: Sweep) -> tuple[int, dict[int, int]]:
    """A length over which gathers repeat one column (a slope of 0) or read neighbours (1), and their slopes.

    The rows of a matrix-shaped state are such stretches. Plain loads are several times as fast as gathers.
    """
    length, slopes = sweep.width, {}
    for index, step in enumerate(sweep.code):
        if step.op == "gather" and not step.scalar:
            for slope in (0, 1):
                shared = gcd(length, *(np.flatnonzero(np.diff(step.constant) != slope) + 1).tolist())
                if shared >= _LEAST_STRETCH:
                    length, slopes[index] = shared, slope
    return length, slopes


def _lanes(width: int, instructions: int, native: int) -> int:
    # Two vectors at a time give the processor two chains of dependent operations to overlap.
    wasted = -width % (2 * native) // native
    double = instructions <= _MOST_INTERLEAVED and wasted * 8 * native <= width
    return min(native * (1 + double), 1 << width.bit_length() - 1)


def _constant(step: Instruction, constants: Value) -> Value:
    if isinstance(step.constant, str):
        return constants.code.value(float.fromhex(step.constant), vector(1, SCALARS[step.dtype]))
    value = (constants + 8 * step.constant).load(vector(1, "double"))
    return value if step.dtype == "f64" else OPERATIONS["cast"](value)
