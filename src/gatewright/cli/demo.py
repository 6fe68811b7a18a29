"""`gatewright demo`."""

import shlex
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from gatewright.cli import options
from gatewright.cli.output import say, write

_PROMPT = "The "


def demo(
    context: typer.Context,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="MODEL", help="The folder. Else a temporary one.")
    ] = None,
    minutes: Annotated[float, typer.Option(metavar="M", help="How long to train.")] = 1.0,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
) -> None:
    """Train for a minute on Python's own manual, and print a sample. Needs no download."""
    say("Training a character model on the Python reference manual that came with your interpreter.")
    from pydoc_data.topics import topics

    from gatewright.cli.progress import Display
    from gatewright.training.language import train

    # Topics quote each other whole. A paragraph on both sides of the split would flatter the validation loss.
    paragraphs = dict.fromkeys(part for topic in topics.values() for part in topic.strip().split("\n\n"))
    if out is None:
        out = Path(tempfile.mkdtemp(prefix="gatewright-demo-"))
        say(f"The model goes to a new folder. To resume, name it: -o {shlex.quote(str(out))}")
    with Display(samples=False) as display:
        text = iter(["\n\n".join(paragraphs)])
        model = train(
            text,
            out,
            minutes=minutes,
            tokens="char",
            resume=resume,
            overwrite=overwrite,
            device=device,
            callback=display,
            started=context.obj,
        )
    write(f"\n{model.generate(_PROMPT, length=500, temperature=0.7)}\n\n")
    write(
        "Next:\n"
        f"  gatewright generate {shlex.quote(str(out))} --prompt 'A class '\n"
        "  gatewright train YOUR-TEXTS -o model\n"
        "  gatewright cells\n"
    )
