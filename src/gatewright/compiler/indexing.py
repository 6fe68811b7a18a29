"""Reading and writing at fixed indices. Torch indexes the names, as it would the numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gatewright.compiler.symbols import Symbol

aten = torch.ops.aten

INDEX_ARGUMENT = {
    **dict.fromkeys(["index", "index_put", "_index_put_impl"], 1),
    **dict.fromkeys(["index_select", "index_add", "index_copy", "index_fill"], 2),
    **dict.fromkeys(["gather", "scatter", "scatter_add"], 2),
}
"""Where each operation takes its indices, which reach the rules below as tensors of numbers."""


def _picked(pick: Any) -> Callable[..., Symbol]:
    return lambda x, *args, **options: x.moved(
        lambda names: pick(torch.tensor(names), *args, **options).numpy()
    )


def _put(x: Symbol, pick: Callable[[Tensor], Tensor], values: Any, accumulate: bool = False) -> Symbol:
    """Writes or adds `values` at the places that `pick` would read."""
    places = pick(torch.arange(x.names.size).view(x.shape)).numpy()
    values = values if isinstance(values, Symbol) else x.algebra.constant(values)
    places, sources = places.ravel(), np.broadcast_to(values.apply("cast").names, places.shape).ravel()
    while len(places):  # Each round adds one term to every place that has any left.
        now = np.unique(places, return_index=True)[1] if accumulate else np.arange(len(places))
        names = np.zeros(x.shape, np.int64) if accumulate else x.names.copy()
        names.flat[places[now]] = sources[now]
        x = x + Symbol(x.algebra, names) if accumulate else Symbol(x.algebra, names)
        places, sources = np.delete(places, now), np.delete(sources, now)
    return x


def _index_put(x: Symbol, indices: Any, values: Symbol, accumulate: bool = False, *_: Any) -> Symbol:
    return _put(x, lambda places: aten.index(places, indices), values, accumulate)


def _along(pick: Any, accumulate: bool) -> Callable[..., Symbol]:
    def rule(x: Symbol, dim: int, index: Tensor, values: Any) -> Symbol:
        return _put(x, lambda places: pick(places, dim, index), values, accumulate)

    return rule


def _unfold_backward(gradient: Symbol, shape: list[int], *window: int) -> Symbol:
    zeros = Symbol(gradient.algebra, np.zeros(shape, np.int64))
    return _put(zeros, lambda places: places.unfold(*window), gradient, accumulate=True)


INDEXING: dict[str, Callable[..., Symbol]] = {
    **{name: _picked(getattr(aten, name)) for name in ("index", "index_select", "gather")},
    **dict.fromkeys(["index_put", "_index_put_impl"], _index_put),
    **dict.fromkeys(["index_copy", "index_fill"], _along(torch.index_select, accumulate=False)),
    "index_add": _along(torch.index_select, accumulate=True),
    "scatter": _along(torch.gather, accumulate=False),
    "scatter_add": _along(torch.gather, accumulate=True),
    "unfold_backward": _unfold_backward,
}
