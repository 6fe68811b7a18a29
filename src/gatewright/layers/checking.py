"""Tries a cell out: its gradients, a long sequence, its plan and its speed."""

import math
import statistics
import time
import warnings
from dataclasses import dataclass

import torch
from torch import Tensor

from gatewright.cells import Cell, CellSpec, resolve
from gatewright.errors import EagerWarning, GatewrightError, InputError
from gatewright.layers.arguments import as_tuple
from gatewright.layers.recurrent import Recurrent
from gatewright.text.limits import check_range

LONG_STEPS, TIMED_STEPS, TIMED_BATCH = 2000, 50, 32
_BLOWN_UP = 1e6


@dataclass(frozen=True)
class Check:
    """Errors are relative and in float64. Times are for training; what needs a kernel is None without one."""

    cell: str
    plan: str
    kernel_error: float | None
    """Outputs and gradients, against the eager route."""
    gradient_error: float
    """Gradients, against finite differences."""
    largest_state: float
    largest_gradient: float
    """Of the input, over the long sequence."""
    eager_ms: float
    compiled_ms: float | None
    problems: tuple[str, ...]


def check(cell: str | type[Cell] | CellSpec, input_size: int = 128, hidden_size: int = 128) -> Check:
    """Runs a cell at its initial weights, on random inputs."""
    check_range("input_size", input_size, 1, 4096)
    check_range("hidden_size", hidden_size, 1, 4096)
    spec = resolve(cell)
    with torch.random.fork_rng(devices=[]), torch.enable_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore", EagerWarning)
        torch.manual_seed(0)
        try:
            return _check(spec, input_size, hidden_size)
        except GatewrightError:
            raise
        except Exception as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            raise InputError(f"{spec.name} fails when it runs ({cause}). Correct the cell.") from error


def _check(spec: CellSpec, input_size: int, hidden_size: int) -> Check:
    rnn = Recurrent(spec, input_size, hidden_size)
    plan = rnn.explain()
    compiles = ": eager, because" not in plan
    x = torch.randn(LONG_STEPS, 2, input_size, requires_grad=True)
    y, _, history = rnn(x, all_states=True)
    largest_state = max(map(_largest, (y, *as_tuple(history))))
    largest_gradient = _largest(_gradients(y.sum(), [x])[0])
    x = torch.randn(TIMED_STEPS, TIMED_BATCH, input_size, requires_grad=True)
    compiled_ms, eager_ms = _training_ms(rnn, x, "auto") if compiles else None, _training_ms(rnn, x, "eager")
    kernel_error, gradient_error = _errors(rnn.double(), torch.randn(5, 3, input_size, dtype=torch.float64))
    findings = {
        "The kernel and the eager route disagree, which is a fault in Gatewright": kernel_error > 1e-8,
        "The gradients are not those of the outputs: look for detach or a custom backward": gradient_error
        > 1e-4,
        f"The state blows up within {LONG_STEPS:,} steps: bound it": largest_state > _BLOWN_UP,
        f"The gradient blows up over {LONG_STEPS:,} steps: clip it, or unroll less": largest_gradient
        > _BLOWN_UP,
    }
    return Check(
        cell=spec.name,
        plan=plan,
        kernel_error=kernel_error if compiles else None,
        gradient_error=gradient_error,
        largest_state=largest_state,
        largest_gradient=largest_gradient,
        eager_ms=eager_ms,
        compiled_ms=compiled_ms,
        problems=tuple(finding for finding, found in findings.items() if found),
    )


def _errors(rnn: Recurrent, x: Tensor) -> tuple[float, float]:
    leaves = [x.requires_grad_(), *(weight for weight in rnn.parameters() if weight.requires_grad)]
    directions = [torch.randn_like(leaf) for leaf in leaves]

    def move(distance: float) -> None:
        with torch.no_grad():
            for leaf, direction in zip(leaves, directions, strict=True):
                leaf += distance * direction

    def loss(backend: str) -> Tensor:
        torch.manual_seed(1)  # The same masks and the same weighting each time.
        rnn.backend = backend
        y, state = rnn(x)
        return torch.stack(
            [(value * torch.rand(value.shape)).sum().double() for value in (y, *as_tuple(state))]
        ).sum()

    move(1e-3)  # Weights that start at zero would hide whole terms.
    losses = loss("auto"), loss("eager")
    ours, reference = ([value, *_gradients(value, leaves)] for value in losses)
    scale = max(map(_largest, reference)) or 1.0
    kernel_error = max(_largest(a - b) for a, b in zip(ours, reference, strict=True)) / scale
    slope = sum(
        float((gradient * direction).sum()) for gradient, direction in zip(ours[1:], directions, strict=True)
    )
    errors = []
    for step in (1e-5, 1e-7, 1e-9):  # A long step may cross a kink, and a short one drowns in rounding.
        move(step)
        above = loss("auto").item()
        move(-2 * step)
        measured = (above - loss("auto").item()) / (2 * step)
        move(step)
        errors.append(abs(measured - slope) / (max(abs(measured), abs(slope)) or 1.0))
    finite = math.isfinite(scale)
    return kernel_error if finite else 0.0, min(errors) if finite else math.inf


def _training_ms(rnn: Recurrent, x: Tensor, backend: str) -> float:
    rnn.backend, times = backend, []
    for _ in range(7):
        start = time.perf_counter()
        _gradients(rnn(x)[0].sum(), [x, *(weight for weight in rnn.parameters() if weight.requires_grad)])
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def _gradients(loss: Tensor, leaves: list[Tensor]) -> tuple[Tensor, ...]:
    return torch.autograd.grad(loss, leaves, allow_unused=True, materialize_grads=True)


def _largest(tensor: Tensor) -> float:
    return float(tensor.detach().double().abs().nan_to_num(math.inf, math.inf).max())
