"""Which device does the work, and what the rest of the package must know of it."""

import math
import os
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from gatewright.errors import InputError

DeviceChoice = str | torch.device | None
CPU = torch.device("cpu")

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def choose_device(name: DeviceChoice = "auto") -> torch.device:
    """The named device, once it has proved usable. "auto" and None are CUDA if there is one, else the CPU."""
    if is_auto(name):
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        probe = torch.ones(1, device=name)
        probe.item()
    except Exception as error:  # each back end fails in its own way
        raise InputError(
            f"The device {str(name)!r} cannot be used here. Give --device cpu, or a GPU that PyTorch sees."
        ) from error
    return probe.device


def is_auto(name: DeviceChoice) -> bool:
    """Whether the user left the choice open."""
    return name is None or name == "auto"


def device_of(module: torch.nn.Module) -> torch.device:
    """Where a module's weights are."""
    return next(module.parameters()).device


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """A tensor of the host's on `device`. CUDA copies it without waiting for the work in its queue."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def synchronize(device: torch.device) -> None:
    """Wait for the device's queued work, as a clock must."""
    if device.type != "cpu":
        torch.get_device_module(device).synchronize()


def memory_of(device: torch.device) -> float:
    """The bytes that the device has in all. Any but a CUDA device is taken to share the host's."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf]
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(limit).read_text()))
    return min(sizes)
