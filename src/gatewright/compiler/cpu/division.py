"""Decides how one call's rows are shared among threads."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gatewright.compiler.cpu.emit import APART, SHARED_COLUMNS, SHARED_ROWS
from gatewright.compiler.cpu.memory import Layout

# Work is counted as rows times bytes of weights.
WORK_PER_THREAD = 1 << 20
SMALL_WEIGHTS = 1536 << 10
SMALL_LOOP = 256 << 10
GROUP_ROWS = 64
FEW_ROWS = 6


class Division(NamedTuple):
    threads: int
    sharing: int
    groups: int
    group_rows: int
    rows: int
    table: NDArray[np.int64]


def divide(
    layout: Layout, steps: int, batch: int, lengths: NDArray[np.int64] | None, threads: int
) -> Division:
    rows = steps * batch if lengths is None else int(lengths.sum())
    # A call on few rows spends its time reading the weights.
    threads = max(1, min(threads, max(rows, FEW_ROWS) * layout.row_work // WORK_PER_THREAD))
    if layout.packed_bytes <= SMALL_WEIGHTS and batch >= threads and rows > FEW_ROWS:
        sharing, groups = APART, threads * -(-batch // (threads * GROUP_ROWS))
    elif layout.loop_bytes <= SMALL_LOOP:
        sharing, groups = SHARED_ROWS, -(-batch // (threads * GROUP_ROWS))
    else:
        sharing, groups = SHARED_COLUMNS, -(-batch // (4 * GROUP_ROWS))
    if lengths is None:
        lengths, members = np.full(batch, steps), np.array_split(np.arange(batch), groups)
    else:
        longest_first = np.argsort(-lengths, kind="stable")
        members = [longest_first[group::groups] for group in range(groups)]
    order = np.concatenate(members)
    ended = [np.bincount(lengths[group], minlength=steps + 1).cumsum() for group in members]
    active = np.concatenate([len(group) - count for group, count in zip(members, ended, strict=True)])
    starts = np.cumsum([0, *map(len, members)])
    table = np.concatenate([order, lengths[order], starts, active.cumsum() - active], dtype=np.int64)
    return Division(threads, sharing, groups, len(members[0]), rows, table)
