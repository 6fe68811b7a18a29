"""Writes a model as ONNX graphs, in a folder that has all else that is needed to run them."""

import tempfile
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import torch

from gatewright.errors import CompileError, GatewrightError, InputError
from gatewright.extras import require
from gatewright.layers import Recurrent
from gatewright.models.cell_record import CellChoice
from gatewright.models.folder import json_bytes
from gatewright.models.language import LanguageModel
from gatewright.models.loading import load
from gatewright.models.translator import Translator

if TYPE_CHECKING:
    from gatewright.models.export_parts import Bundle

FORMAT = 1
DESCRIPTION = "export.json"
_FILES = {DESCRIPTION, "model.onnx", "encoder.onnx", "decoder.onnx", "initial_state.npz"}
_MOST_BYTES = 2_000_000_000  # An ONNX file is one protobuf message.
_Network = TypeVar("_Network", bound=torch.nn.Module)


@dataclass(frozen=True)
class Exported:
    """`files` gives each file's bytes; `difference` is the largest that the check found."""

    folder: Path
    files: dict[str, int]
    difference: float


def export(
    model: LanguageModel | Translator | Recurrent | str | PathLike[str],
    out: str | PathLike[str],
    *,
    overwrite: bool = False,
    cell: CellChoice | None = None,
    trust_code: bool = False,
) -> Exported:
    """Export a model, a model's folder or a `Recurrent` layer. Nothing is written unless it passes a check.

    `overwrite` allows an earlier export in `out` to be replaced. `cell` and `trust_code` are as in `load`.
    """
    for library in ("onnx", "onnxruntime"):
        require(library, "export")
    folder = Path(out).expanduser()
    _check_destination(folder, overwrite)
    if isinstance(model, str | PathLike):
        model = load(model, cell=cell, trust_code=trust_code)
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            bundle = _bundle(model)
    except CompileError as error:
        raise CompileError(f"The cell cannot be exported: {error}. Change that in the cell.") from None
    files = bundle.files | {DESCRIPTION: json_bytes({"gatewright_export": FORMAT} | bundle.description)}
    _check_destination(folder, overwrite)
    _write(folder, files)
    return Exported(folder, {name: len(contents) for name, contents in files.items()}, bundle.difference)


def _bundle(model: object) -> "Bundle":
    from gatewright.models.export_language import bundle_language_model
    from gatewright.models.export_layer import bundle_layer
    from gatewright.models.export_translator import bundle_translator

    if isinstance(model, LanguageModel):
        return bundle_language_model(_reference(model.network), model.tokenizer)
    if isinstance(model, Translator):
        return bundle_translator(_reference(model.network), model.source_tokenizer, model.target_tokenizer)
    if isinstance(model, Recurrent):
        return bundle_layer(_reference(model))
    raise InputError(f"Cannot export a {type(model).__name__}. Give a model, its folder or a gw.Recurrent.")


def _reference(network: _Network) -> _Network:
    """A copy in eval mode that runs as plain PyTorch, so that the check owes nothing to the compiler."""
    if sum(weight.nbytes for weight in network.parameters()) > _MOST_BYTES:
        raise InputError(
            "The model has over 2 GB of weights, more than ONNX holds in a file. Use a smaller one."
        )
    network = deepcopy(network).cpu().eval()
    for part in network.modules():
        if isinstance(part, Recurrent):
            part.backend = "eager"
    return network


def _check_destination(folder: Path, overwrite: bool) -> None:
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    description = folder / DESCRIPTION
    if not (description.is_file() and b'"gatewright_export"' in description.read_bytes()):
        raise InputError(f"{folder} exists and is not an export. Choose a new or empty folder.")
    if not overwrite:
        raise InputError(f"{folder} already holds an export. Choose another folder, or give --overwrite.")


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    """Files are renamed into place once all are written. Whatever else is in the folder stays."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        home = folder if folder.exists() else folder.parent
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=home) as temporary:
            staged = Path(temporary, "export")
            staged.mkdir()
            for name, contents in files.items():
                (staged / name).write_bytes(contents)
            if not folder.exists():
                staged.rename(folder)
                return
            for name in files:
                (staged / name).replace(folder / name)
            for name in _FILES - files.keys():
                (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise GatewrightError(f"Cannot write {folder}: {error.strerror}. Choose another place.") from None
