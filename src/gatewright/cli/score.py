"""`gatewright score`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gatewright.cli import options
from gatewright.cli.output import say, write, write_json

_LABELS = {"bleu": ("BLEU", 2), "chrf": ("chrF", 2), "bertscore": ("BERTScore", 4), "bleurt": ("BLEURT", 4)}


def score(
    candidates: Annotated[
        Path, Argument(metavar="CANDIDATES", help="The texts to score, one a line. - is standard input.")
    ],
    references: Annotated[
        list[Path], Argument(metavar="REFERENCES...", help="One or more files with as many lines.")
    ],
    metric: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help=f"Any of {', '.join(_LABELS)}, with commas. Default: bleu,chrf."),
    ] = None,
    per_line: Annotated[bool, Option("--per-line", help="Give each line's score too.")] = False,
    lowercase: Annotated[bool, Option("--lowercase", help="Ignore case.")] = False,
    language: Annotated[
        str | None, Option(metavar="CODE", help="Such as de or zh. Default: told from the references.")
    ] = None,
    bleu_tokenizer: Annotated[
        str | None, Option(metavar="NAME", help="13a, intl, zh, char, none, ja-mecab or ko-mecab.")
    ] = None,
    bertscore_model: Annotated[
        str | None, Option(metavar="NAME", help="A hub name or a folder. Default for English: roberta-large.")
    ] = None,
    layer: Annotated[int | None, Option(metavar="N", help="The layer that BERTScore compares.")] = None,
    idf: Annotated[bool, Option("--idf", help="Let rare tokens count more in BERTScore.")] = False,
    rescale: Annotated[bool, Option("--rescale", help="Bring unrelated text to a BERTScore of 0.")] = False,
    baseline: Annotated[
        tuple[float, float, float] | None, Option(metavar="P R F1", help="Rescale by your own baseline.")
    ] = None,
    bleurt_model: Annotated[
        str | None, Option(metavar="NAME", help="A hub name or a folder. Default: BLEURT-20.")
    ] = None,
    device: options.Device = "auto",
    encoding: options.Encoding = None,
    json: options.Json = False,
) -> None:
    """Score texts against references with BLEU, chrF, BERTScore or BLEURT."""
    from gatewright import metrics

    results = metrics.score(
        candidates,
        references,
        metric or metrics.DEFAULT_METRICS,
        encoding=encoding,
        lowercase=lowercase,
        language=language,
        bleu_tokenizer=bleu_tokenizer,
        bertscore_model=bertscore_model,
        layer=layer,
        idf=idf,
        rescale=rescale,
        baseline=baseline,
        bleurt_model=bleurt_model,
        device=device,
    )
    for name, result in results.items():
        if result.cut:
            say(f"Warning: {result.cut:,} of {len(result.lines):,} lines were cut to fit {_LABELS[name][0]}.")
    if json:
        write_json({name: result.figures(per_line) for name, result in results.items()})
        return
    if per_line:
        write("\t".join(["line", *results]) + "\n")
        for number, row in enumerate(zip(*(result.lines for result in results.values()), strict=True), 1):
            write("\t".join([str(number), *(f"{value:.4f}" for value in row)]) + "\n")
    for name, result in results.items():
        label, digits = _LABELS[name]
        parts = "" if result.recall is None else f"(P {result.precision:.4f}, R {result.recall:.4f})  "
        line = f"{label:<10}{result.score:>7.{digits}f}  {parts}{result.signature}"
        # The totals stay out of the table of lines, so that it can be piped.
        if per_line:
            say(line)
        else:
            write(line + "\n")
