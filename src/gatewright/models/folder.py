"""The model folder, format 1: what every kind of model writes and reads."""

import hashlib
import json
import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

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

_MOST_TEXT_BYTES = 1 << 30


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
    if not os.path.lexists(folder / DESCRIPTION):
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
    if not os.path.lexists(folder / WEIGHTS):
        raise InputError(f"{folder} has no {WEIGHTS}, so training never saved a model there. Train again.")
    try:
        cell, architecture = CellRecord.from_mapping(description["cell"]), dict(description["architecture"])
    except (KeyError, TypeError, ValueError):
        raise damaged(folder / DESCRIPTION) from None
    tokenizers = tuple(json.dumps(read_json(folder / name)) for name in TOKENIZERS[kind])
    kept = not cell.built_in and os.path.lexists(folder / SOURCE_FILE)
    source = _read(folder / SOURCE_FILE) if kept else None
    return Blueprint(kind, architecture, cell, tokenizers, source)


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


def write_atomically(path: Path, contents: bytes) -> None:
    """Whenever the process dies or the power fails, the file is the old one or the new."""
    write_together(path.parent, [(path.name, contents)])


def write_together(
    folder: Path,
    files: Iterable[tuple[str, bytes]],
    *,
    remove: Iterable[str] = (),
    remedy: str = "What was saved is intact: put that right, then --resume.",
) -> None:
    """Once all the files are on the disk under other names: delete `remove`, and rename them in order."""
    staged: dict[str, Path] = {}
    name = ""
    try:
        for name, contents in files:
            partial = staged[name] = folder / f"{PARTIAL}-{name}"
            partial.unlink(missing_ok=True)
            with partial.open("xb") as file:
                file.write(contents)
                file.flush()
                os.fsync(file.fileno())
            del contents  # before the next file is made, which may be as large
        for name in remove:
            (folder / name).unlink(missing_ok=True)
        for name, partial in staged.items():
            partial.replace(folder / name)
    except OSError as error:
        raise GatewrightError(f"Cannot write {folder / name}: {error.strerror}. {remedy}") from None
    finally:
        for partial in staged.values():
            with suppress(OSError):
                partial.unlink()


def damaged(path: Path) -> InputError:
    """The error for a file that is not as it was written."""
    return InputError(f"{path} is damaged: cut short or edited. Copy it again from the original.")


def own_size(path: Path) -> int:
    """The bytes in a file of a model's. A link that leaves the folder, a pipe or a device is refused."""
    if Path(os.path.realpath(path)).parent != Path(os.path.realpath(path.parent)):
        raise InputError(f"{path} is a link that leads out of the model's folder. Put the file itself there.")
    try:
        facts = path.stat()
        if stat.S_ISREG(facts.st_mode):
            path.open("rb").close()
            return facts.st_size
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Copy the whole model folder.") from None
    raise InputError(f"{path} is not an ordinary file. Copy the whole model folder.")


def _read(path: Path) -> bytes:
    if own_size(path) > _MOST_TEXT_BYTES:
        raise damaged(path)
    return path.read_bytes()
