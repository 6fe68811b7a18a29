"""The processes that train one model together, as torchrun starts them. A run on its own is a team of one."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch import distributed as dist

from gatewright.devices import DeviceChoice, choose_device, is_auto
from gatewright.errors import GatewrightError
from gatewright.models.parts import is_table

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    """Rank 0 leads: it alone validates, reads the clock, reports and writes. All must call each method."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def from_leader(self, compute: Callable[[], T]) -> T:
        """What `compute` returns on the leader. No other rank calls it."""
        box: list[Any] = [compute() if self.leads else None]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in their order."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def sum(self, *numbers: float) -> list[float]:
        """Each number, added up over the ranks."""
        if self.size == 1:
            return list(numbers)
        totals = torch.tensor(numbers, dtype=torch.float64)
        dist.all_reduce(totals)
        return totals.tolist()

    def own_rows(self, whole: Tensor) -> Tensor:
        """This rank's part of a tensor that has a batch's rows along its second axis."""
        return whole if self.size == 1 else whole[:, self.rank :: self.size].contiguous()

    def all_rows(self, own: Tensor) -> Tensor:
        """The inverse of `own_rows`."""
        if self.size == 1:
            return own
        parts = self.gather(own.cpu())
        whole = parts[0].new_empty(len(own), sum(part.shape[1] for part in parts), *own.shape[2:])
        for rank, part in enumerate(parts):
            whole[:, rank :: self.size] = part
        return whole

    def parallel(self, network: nn.Module, loss: Callable[[int], T]) -> Callable[[int], T]:
        """`loss`, such that its backward pass leaves the mean of all ranks' gradients in the network."""
        if self.size == 1:
            return loss
        # A cell may leave a weight unused. Searching for those also keeps DDP from regrouping the gradients
        # after the first step, which would make a resumed run round differently.
        return nn.parallel.DistributedDataParallel(_Loss(network, loss), find_unused_parameters=True)

    def device(self, name: DeviceChoice) -> torch.device:
        """As `choose_device`, but the ranks on one machine each take a GPU of their own."""
        if self.size > 1 and (str(name) == "cuda" or (is_auto(name) and torch.cuda.is_available())):
            name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
        device = choose_device(name)
        if self.size > 1 and device.type == "cuda":
            torch.cuda.set_device(device)
        return device


ALONE = Team()


@cache
def own_team() -> Team:
    """The team that the launcher put this process in. A program with its own process group keeps that."""
    launched = os.environ.keys() >= {"RANK", "WORLD_SIZE", "MASTER_ADDR"} and os.environ["WORLD_SIZE"] != "1"
    if not launched or dist.is_initialized():
        return ALONE
    on_gpus = torch.cuda.is_available() and dist.is_nccl_available()
    with in_contact():
        dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpus else "gloo")
    atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    return Team(dist.get_rank(), dist.get_world_size())


@contextmanager
def in_contact() -> Iterator[None]:
    """Turns the loss of another rank into one line."""
    try:
        yield
    except RuntimeError as error:
        # Gloo raises plain RuntimeErrors, which name its source file.
        if not (isinstance(error, getattr(dist, "DistError", ())) or "/gloo/" in str(error)):
            raise
        raise GatewrightError(
            "Another rank has stopped or is out of reach: see its output. "
            "What was saved is intact, so start all ranks again with --resume."
        ) from error


class _Loss(nn.Module):
    """DDP follows only what runs inside `forward`, and the losses read the network's weights themselves."""

    def __init__(self, network: nn.Module, loss: Callable[[int], Any]) -> None:
        super().__init__()
        self.network, self.loss = network, loss
        # DDP prints a warning if its search finds no unused weight.
        self.unused = nn.Parameter(next(network.parameters()).new_zeros(1))

    def forward(self, step: int) -> Any:
        for name, weight in self.network.named_parameters():
            if is_table(name) and weight.requires_grad:
                weight.grad = torch.zeros_like(weight)  # a sparse gradient lands here, and DDP gets it dense
        return self.loss(step)
