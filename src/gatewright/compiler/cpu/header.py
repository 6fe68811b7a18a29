"""What Python tells a kernel about one call."""

from typing import NamedTuple

APART, SHARED_ROWS, SHARED_COLUMNS = range(3)
"""Threads take whole groups apart, or work on one together and split its loop by rows or by columns."""

PACK, UNPACKED, KEPT = range(3)
"""Weights are packed by this call, used where they lie, or packed once and kept for later calls."""


class Header(NamedTuple):
    """A call's first arguments. Then come the addresses of the workspace, the packed weights and the tape;
    of each sequence, with two strides; of each batch tensor, with one; of each weight; and of each total.
    """

    threads: int
    sharing: int
    weights: int
    flat_loop: int
    flat_chunks: int
    reverse: int
    batch: int
    steps: int
    groups: int
    chunk_steps: int
    step_rows: int
    chunk_rows: int
    tape_rows: int
    team_bytes: int
    table: int
    """The rows in order, their lengths, each group's start, and each group's first tape row at each step."""
    constants: int
