"""Times the plain LSTM or GRU on cuDNN and on our kernels, once for each GPU and size of layer."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from gatewright.cells.gru import GRU
from gatewright.cells.lstm import LSTM
from gatewright.compiler import Scanner, backends
from gatewright.compiler.cache import cached
from gatewright.devices import synchronize
from gatewright.errors import CompileError
from gatewright.layers.step import CellStep

CUDNN_RNN: Any = torch.backends.cudnn.rnn

CELLS = {"LSTM": LSTM, "GRU": GRU}
_STEPS, _BATCHES = 32, (16, 64, 256, 1024)
_MARGIN = 1.1


def cudnn_is_faster(mode: str, x: Tensor, hidden_size: int, cudnn_precision: str) -> bool:
    """For an input of (steps, batch, width). A close race, or a call unlike the timed ones, goes to cuDNN."""
    steps, batch, input_size = x.shape
    if steps < _STEPS // 2 or torch.are_deterministic_algorithms_enabled():
        return True
    precisions = backends.precision(None), cudnn_precision
    return batch > _largest_batch_won(
        mode, input_size, hidden_size, x.device, torch.is_grad_enabled(), precisions
    )


@contextmanager
def overriding(settings: Any, name: str, value: object) -> Iterator[None]:
    """`torch.backends.cudnn.flags` would change every setting, and raises for some that users choose."""
    before = getattr(settings, name)
    setattr(settings, name, value)
    try:
        yield
    finally:
        setattr(settings, name, before)


cudnn_at = partial(overriding, CUDNN_RNN, "fp32_precision")


@cache
def _largest_batch_won(
    mode: str,
    input_size: int,
    hidden_size: int,
    device: torch.device,
    training: bool,
    precisions: tuple[str, str],
) -> int:
    """The verdict is kept on disk, so that a run repeats on one machine."""

    def race() -> bytes:
        # Another thread has none of the caller's modes, such as no_grad or a checkpoint's hooks.
        with ThreadPoolExecutor(1) as thread, torch.random.fork_rng(devices=[]), cudnn_at(precisions[1]):
            return b"%d" % thread.submit(_race, mode, input_size, hidden_size, device, training).result()

    machine = torch.cuda.get_device_name(device) if device.type == "cuda" else device, torch.__version__
    try:
        return int(cached(repr((machine, mode, input_size, hidden_size, training, precisions)), race))
    except (CompileError, torch.OutOfMemoryError):
        return 0


def _race(mode: str, input_size: int, hidden_size: int, device: torch.device, training: bool) -> int:
    cell, scanner = CELLS[mode](input_size, hidden_size).to(device, torch.float32), Scanner()
    layer = getattr(nn, mode)(input_size, hidden_size).to(device, torch.float32)

    def ours(x: Tensor) -> Tensor:
        return scanner(cell, CellStep(), {"x": x}, tuple(cell.initial_state(x[0])), backend="compiled")[0][0]

    won = 0
    with torch.set_grad_enabled(training):
        for batch in _BATCHES:
            x = (
                torch.randn(_STEPS, batch, input_size, dtype=torch.float32)
                .to(device)
                .requires_grad_(training)
            )
            if _MARGIN * _seconds(ours, x) >= _seconds(lambda x: layer(x)[0], x):
                break
            won = batch
    return won


def _seconds(run: Callable[[Tensor], Tensor], x: Tensor) -> float:
    times = []
    for _ in range(6):
        start = time.perf_counter()
        y = run(x)
        if y.requires_grad:
            y.sum().backward()
        synchronize(x.device)
        times.append(time.perf_counter() - start)
    return min(times)
