"""`gatewright train-translator` and `gatewright translate`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from gatewright.cli import options
from gatewright.cli.output import say, write, write_json
from gatewright.errors import InputError
from gatewright.training.translation_settings import TranslationSettings

_MOST_PICTURES = 20


@options.with_flags(TranslationSettings)
def train_translator(
    context: Context,
    pairs: Annotated[
        list[str],
        Argument(metavar="SOURCE TARGET | PAIRS", help="Two aligned files, a TSV or CSV file, or multi30k."),
    ],
    out: options.Out,
    valid: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Validation pairs: once for a table, twice for aligned files."),
    ] = None,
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
    """Train a translator. Settings that you leave open are chosen from the data and the budget."""
    from gatewright.cli.progress import Display, report_saved
    from gatewright.training import translation

    if len(pairs) > 2:
        raise InputError(
            f"{pairs[2]} is a third file. Give one table or two files, and repeat --valid for each file."
        )
    with Display(quiet) as display:
        model = translation.train_translator(
            options.source(pairs),
            out,
            valid=options.source(valid) if valid else None,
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
    report_saved(out, model.cell, "translate", json)


def translate(
    model: options.Model,
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="A sentence a line. Default: standard input.")
    ] = None,
    beam: options.Beam = 5,
    n_best: Annotated[
        int | None, Option(metavar="N", help="Write the best N of each line, as: line, score, text.")
    ] = None,
    length_penalty: options.LengthPenalty = 1.5,
    attention: Annotated[
        Path | None,
        Option(metavar="FILE.svg", help=f"Draw the attention of the first {_MOST_PICTURES} sentences."),
    ] = None,
    encoding: options.Encoding = None,
    trust_code: options.TrustCode = False,
    device: options.Device = "auto",
    json: Annotated[bool, Option("--json", help="Write a line of JSON for each line.")] = False,
) -> None:
    """Translate text: one line out for each line in."""
    from gatewright.decoding import BeamSettings
    from gatewright.models.attention_picture import draw_attention
    from gatewright.models.folder import write_together
    from gatewright.models.loading import load_for_decoding
    from gatewright.models.translator import Translator, cut_notice
    from gatewright.text import UNKNOWN, read_sentences

    settings = BeamSettings(beam, 1 if n_best is None else n_best, length_penalty)
    if attention is not None and not (attention.suffix.lower() == ".svg" and attention.parent.is_dir()):
        raise InputError(
            f"Cannot draw into {attention}. Give a name that ends in .svg, in a folder that exists."
        )
    loaded = load_for_decoding(Translator, model, trust_code, device)
    piped = file is None or str(file) == "-"
    if piped and sys.stdin.isatty():
        say("Type a sentence a line, then press Ctrl-D (on Windows, Ctrl-Z and Enter).")
    lines = read_sentences("-" if piped else Path(str(file)), encoding)
    sources = loaded.encode(lines)
    if unknown := sum(int((ids == UNKNOWN).sum()) for ids in sources):
        say(f"The model does not know {unknown:,} of the input's tokens.")
    results = loaded.search(sources, settings)
    for number, found in enumerate(results, 1):
        if json:
            listed = [{"text": each.text, "score": each.score, "cut": each.cut} for each in found]
            write_json({"line": number, "translations": listed})
        elif n_best is None:
            write(found[0].text + "\n")
        else:
            write("".join(f"{number}\t{each.score:.4f}\t{each.text}\n" for each in found))
    if notice := cut_notice([found[0] for found in results]):
        say(f"Warning: {notice}")
    if attention is not None:
        drawn = [place for place, ids in enumerate(sources) if len(ids)][:_MOST_PICTURES]
        alignments = [loaded.attention(lines[place], results[place][0]) for place in drawn]
        picture = [(attention.name, draw_attention(alignments).encode())]
        write_together(attention.parent, picture, remedy="Choose another place.")
