"""The model folder, format 1: what every kind of model writes and reads."""

import hashlib
import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from gatewright.errors import GatewrightError, InputError
from gatewright.models.cell_record import SOURCE_FILE, CellRecord

FORMAT = 1
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
PARTIAL = ".partial"
TOKENIZERS = {
    "language-model": ("tokenizer.json",),
    "translator": ("source_tokenizer.json", "target_tokenizer.json"),
}
"""The files that each kind of model has. No name is ever taken from a folder's own contents."""


@dataclass(frozen=True)
class Blueprint:
    """All of a model but its weights. It does not change during a run."""

    kind: str
    architecture: dict[str, Any]
    cell: CellRecord
    tokenizers: tuple[str, ...]
    """As JSON text, in the order of the kind's files."""
    cell_source: bytes | None = None

    def description(self) -> dict[str, Any]:
        """The contents of model.json."""
        parts = {"kind": self.kind, "architecture": self.architecture, "cell": asdict(self.cell)}
        return {"gatewright_format": FORMAT, **parts}

    def files(self) -> dict[str, bytes]:
        """The description comes first, because it is what marks a folder as a model's."""
        files = {DESCRIPTION: json_bytes(self.description())}
        files |= {
            name: text.encode() for name, text in zip(TOKENIZERS[self.kind], self.tokenizers, strict=True)
        }
        return files | ({SOURCE_FILE: self.cell_source} if self.cell_source else {})

    def seal(self) -> str:
        """Ties weights to this blueprint. It covers the values, so that an editor's layout does not count."""
        values = [self.description(), *map(json.loads, self.tokenizers)]
        return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def read_blueprint(folder: Path) -> Blueprint:
    """Read and check what a folder says of its model. Nothing is run."""
    if not (folder / DESCRIPTION).is_file():
        cause = f"has no {DESCRIPTION}" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} {cause}. Give a model's folder, as `gatewright train` writes it.")
    description = read_json(folder / DESCRIPTION)
    version, kind = description.get("gatewright_format"), description.get("kind")
    if version is None:
        raise InputError(f"{folder} is not a Gatewright model. Give a folder that `gatewright train` wrote.")
    if version != FORMAT or not isinstance(kind, str) or kind not in TOKENIZERS:
        raise InputError(
            f"{folder} holds a {kind!r} of format {version!r}, unknown to this version. Upgrade."
        )
    if not (folder / WEIGHTS).exists():
        raise InputError(f"{folder} has no {WEIGHTS}, so training never saved a model there. Train again.")
    try:
        cell, architecture = CellRecord.from_mapping(description["cell"]), dict(description["architecture"])
    except (KeyError, TypeError, ValueError):
        raise damaged(folder / DESCRIPTION) from None
    tokenizers = tuple(json.dumps(read_json(folder / name)) for name in TOKENIZERS[kind])
    source = None if cell.built_in or not (folder / SOURCE_FILE).exists() else _read(folder / SOURCE_FILE)
    return Blueprint(kind, architecture, cell, tokenizers, source)


def write_tensors(path: Path, tensors: Mapping[str, Tensor], blueprint: Blueprint, **notes: Any) -> None:
    """Save tensors, with notes in JSON, under the blueprint's seal and a checksum."""
    # Copies, because safetensors refuses the views and shared weights that a cell may have.
    own = {
        name: value.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, value in tensors.items()
    }
    header = {"seal": blueprint.seal(), "crc32": _checksum(own), **notes}
    write_atomically(path, safetensors.torch.save(own, {"gatewright": json.dumps(header)}))


def read_tensors(path: Path, blueprint: Blueprint) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the notes that `write_tensors` saved."""
    try:
        with safetensors.safe_open(_inside_its_folder(path), "pt") as file:
            notes = json.loads((file.metadata() or {})["gatewright"])
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
        seal, checksum = notes.pop("seal"), notes.pop("crc32")
    except InputError:
        raise
    except (safetensors.SafetensorError, OSError, KeyError, ValueError, TypeError, AttributeError):
        raise damaged(path) from None
    if checksum != _checksum(tensors):
        raise damaged(path)
    if seal != blueprint.seal():
        raise InputError(f"{path} was not made with the JSON files beside it. Put back the original ones.")
    return tensors, notes


def read_json(path: Path) -> dict[str, Any]:
    """A JSON object in a model's folder."""
    contents = _read(path)
    try:
        values = json.loads(contents)
    except (ValueError, RecursionError):
        raise damaged(path) from None
    if not isinstance(values, dict):
        raise damaged(path)
    return values


def json_bytes(values: Mapping[str, Any]) -> bytes:
    """JSON laid out for people to read."""
    return (json.dumps(values, indent=2) + "\n").encode()


def write_atomically(path: Path, contents: bytes, *, durable: bool = True) -> None:
    """Whenever the process dies, the file is the old one or the new. `durable` covers power cuts too."""
    partial = path.with_name(PARTIAL)
    try:
        partial.unlink(missing_ok=True)
        with partial.open("xb") as file:
            file.write(contents)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise GatewrightError(
            f"Cannot write {path}: {error.strerror}. What was saved is intact: put that right, then --resume."
        ) from None
    finally:
        if partial.exists():
            partial.unlink()


def damaged(path: Path) -> InputError:
    """The error for a file that is not as it was written."""
    return InputError(f"{path} is damaged: cut short or edited. Copy it again from the original.")


def _read(path: Path) -> bytes:
    try:
        return _inside_its_folder(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Copy the whole model folder.") from None


def _inside_its_folder(path: Path) -> Path:
    if path.resolve().parent != path.parent.resolve():
        raise InputError(f"{path} is a link that leads out of the model's folder. Put the file itself there.")
    return path


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum
