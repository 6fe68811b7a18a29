"""Decides how one call's rows are shared among threads."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gatewright.compiler.cpu.header import APART, SHARED_COLUMNS, SHARED_ROWS
from gatewright.compiler.cpu.memory import Layout

# Work is counted as rows times bytes of weights.
WORK_PER_THREAD = 2 << 20
FEW_ROWS = 6

# Bytes of weights that a core keeps in its own cache, and that all cores together keep in the shared one.
OWN_CACHE, SHARED_CACHE = 768 << 10, 24 << 20
GROUP_ROWS, CHUNK_ROWS = 64, 256
TABLE_BYTES = 40  # For each step, while the table is being made.


class Division(NamedTuple):
    threads: int
    sharing: int
    groups: int
    group_rows: int
    chunk_steps: int
    rows: int
    table: NDArray[np.int64]


def _sharing(layout: Layout, batch: int, rows: int, threads: int) -> int:
    """Threads that work apart never wait, but each reads all the weights and has its own gradients."""
    loop_fits = layout.loop_bytes <= OWN_CACHE
    if batch >= threads and rows > FEW_ROWS and threads * layout.packed_bytes <= SHARED_CACHE:
        repaid = layout.packed_bytes <= 2 * OWN_CACHE or rows >= threads * GROUP_ROWS
        if repaid and (loop_fits or batch >= 8 * threads):
            return APART
    return SHARED_ROWS if layout.loop_bytes <= OWN_CACHE // 3 else SHARED_COLUMNS


def divide(
    layout: Layout,
    steps: int,
    batch: int,
    lengths: NDArray[np.int64] | None,
    threads: int,
    shrinkage: int = 1,
) -> Division:
    """`shrinkage` is how many times smaller than in the layout the packed weights are."""
    rows = steps * batch if lengths is None else int(lengths.sum())
    worthwhile = rows * layout.row_work // WORK_PER_THREAD + 2 * layout.packed_bytes // (
        OWN_CACHE * shrinkage
    )
    # Handing rows to another core costs more than a small product saves, so small layers split by rows only.
    threads = max(1, min(threads, worthwhile, batch if layout.packed_bytes <= OWN_CACHE // 3 else threads))
    sharing = _sharing(layout, batch, rows, threads)
    large = layout.packed_bytes > 4 * OWN_CACHE
    chunk_rows = CHUNK_ROWS * 2 if large else CHUNK_ROWS
    most = max(GROUP_ROWS * (4 if large else 1), chunk_rows // steps)
    teams = threads if sharing == APART else 1
    groups = teams * -(-batch // (teams * most))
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
    chunk_steps = min(steps, max(1, chunk_rows // len(members[0])))
    return Division(threads, sharing, groups, len(members[0]), chunk_steps, rows, table)
