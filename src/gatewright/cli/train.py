"""`gatewright train`."""

from typing import Annotated, Any

import typer

from gatewright.cli import options
from gatewright.training.settings import LanguageSettings


@options.with_flags(LanguageSettings)
def train(
    context: typer.Context,
    text: options.Texts,
    out: options.Out,
    valid: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Validation text. Else a part is held out.")
    ] = None,
    preset: options.Preset = None,
    settings: options.SettingsFile = None,
    start_from: options.StartFrom = None,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    trust_code: options.TrustCode = False,
    device: options.Device = "auto",
    quiet: options.Quiet = False,
    json: options.Json = False,
    **flags: Any,
) -> None:
    """Train a language model. Settings that you leave open are chosen from the data and the budget."""
    from gatewright.cli.progress import Display, report_saved
    from gatewright.training import language

    with Display(quiet) as display:
        model = language.train(
            options.source(text),
            out,
            valid=options.source(valid) if valid else None,
            preset=preset,
            settings=settings,
            start_from=start_from,
            resume=resume,
            overwrite=overwrite,
            trust_code=trust_code,
            device=device,
            callback=display,
            started=context.obj,
            **flags,
        )
    report_saved(out, model.cell, "generate", json)
