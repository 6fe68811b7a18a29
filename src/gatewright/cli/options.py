"""Options that several commands share, and the flags that are made from a class of settings."""

import inspect
from collections.abc import Callable
from dataclasses import Field, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from gatewright.errors import InputError
from gatewright.models.validated import kinds_of
from gatewright.training.presets import PRESETS
from gatewright.training.settings import Settings

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A model's folder.")]
Texts = Annotated[list[str], typer.Argument(metavar="TEXT", help="Files, folders, or a data set's name.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Run the cell's code that a model or a settings file brings.")
]
Out = Annotated[Path, typer.Option("--out", "-o", metavar="MODEL", help="The folder to write.")]
Preset = Annotated[str | None, typer.Option(metavar="NAME", help=f"One of {', '.join(PRESETS)}.")]
SettingsFile = Annotated[
    Path | None, typer.Option("--settings", metavar="FILE", help="A TOML file, or a run's settings.json.")
]
StartFrom = Annotated[Path | None, typer.Option(metavar="MODEL", help="Fine-tune this model.")]
Resume = Annotated[bool, typer.Option("--resume", help="Go on with the run in the folder.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the model in the folder.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]
Device = Annotated[
    str, typer.Option(metavar="NAME", help="cpu, cuda, cuda:1, mps, ... auto takes CUDA if there is one.")
]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="The encoding, if it is not UTF-8.")]
Beam = Annotated[int, typer.Option(metavar="N", help="Candidates that a translator keeps. 1 is greedy.")]
LengthPenalty = Annotated[float, typer.Option(metavar="X", help="Translations rank by score / length^X.")]


def with_flags(kind: type[Settings]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a flag for each setting. They reach its `**flags`, as None where not given."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        flags = [_flag(field) for field in fields(kind) if field.metadata.get("help")]
        command.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
        command.__annotations__ |= {flag.name: flag.annotation for flag in flags}
        return command

    return decorate


def _flag(field: Field) -> inspect.Parameter:
    kind, facts = kinds_of(field)[0], field.metadata
    choices = f" One of {', '.join(facts['choices'])}." if facts["choices"] else ""
    default = field.default if kind is not bool else "on" if field.default else None
    option = typer.Option(
        help=facts["help"] + choices + (f" Default: {default}." if default else ""),
        metavar={int: "N", float: "X", str: "TEXT"}.get(kind),
        rich_help_panel=facts["group"],
        show_default=False,
    )
    annotation: Any = Annotated[kind | None, option]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def source(names: list[str]) -> list[str | Path]:
    """Arguments as a source of text. The library takes strings that name no file for the text itself."""
    from gatewright.text import names_dataset

    if "" in names:
        raise InputError("A file's name is empty. Give a file, a folder or a data set.")
    return [name if names_dataset(name) else Path(name) for name in names]
