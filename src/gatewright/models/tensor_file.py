"""Weights and checkpoints: safetensors files that are tied to their model's description."""

import hashlib
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from gatewright.devices import CPU
from gatewright.errors import InputError
from gatewright.models.cell_record import SOURCE_FILE
from gatewright.models.folder import Blueprint, damaged, own_size
from gatewright.models.size import require_room


def tensor_bytes(tensors: Mapping[str, Tensor], blueprint: Blueprint, **notes: Any) -> bytes:
    """The file's contents: tensors, with notes in JSON, under the blueprint's seal and checksums."""
    # safetensors refuses the views and shared weights that a cell may have, so those are copied.
    own, seen = {}, set()
    for name, value in tensors.items():
        value = value.detach().cpu().contiguous()
        storage = value.untyped_storage()
        own[name] = value.clone() if storage.data_ptr() in seen or storage.nbytes() != value.nbytes else value
        seen.add(storage.data_ptr())
    header = {"seal": blueprint.seal(), "crc32": _checksum(own), "layout": _layout(own, notes), **notes}
    if blueprint.cell_source:
        header["source"] = _source_digest(blueprint.cell_source)
    return safetensors.torch.save(own, {"gatewright": json.dumps(header)})


def read_tensors(path: Path, blueprint: Blueprint) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the notes that `tensor_bytes` was given."""
    # Once as read, and once in the network.
    require_room(0, {CPU: 2 * own_size(path)}, "load", "Use a larger machine.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            notes = json.loads((file.metadata() or {})["gatewright"])
            if notes.pop("seal") != blueprint.seal():
                raise InputError(
                    f"{path} was not made with the JSON files beside it. Put back the original ones."
                )
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
        checksum, layout, source = notes.pop("crc32"), notes.pop("layout", None), notes.pop("source", None)
    except InputError:
        raise
    except (
        safetensors.SafetensorError,
        OSError,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        RuntimeError,
    ):
        raise damaged(path) from None
    if checksum != _checksum(tensors) or layout not in (None, _layout(tensors, notes)):
        raise damaged(path)
    if blueprint.cell_source is not None and source not in (None, _source_digest(blueprint.cell_source)):
        raise damaged(path.with_name(SOURCE_FILE))
    return tensors, notes


def fit_each_other(saved: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> bool:
    """Whether the two have the same names, shapes and types. Copying would broadcast and convert."""
    return _shapes(saved) == _shapes(wanted)


def _shapes(tensors: Mapping[str, Tensor]) -> dict[str, tuple[str, list[int]]]:
    return {name: (str(value.dtype), list(value.shape)) for name, value in tensors.items()}


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        if tensors[name].numel():
            checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum


def _layout(tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps([_shapes(tensors), notes], sort_keys=True).encode())


def _source_digest(source: bytes) -> str:
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()
