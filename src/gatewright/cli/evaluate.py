"""`gatewright evaluate`."""

from typing import Annotated

from typer import Argument, Context, Option

from gatewright.cli import options
from gatewright.cli.output import say, write, write_json
from gatewright.errors import InputError

_LINES = {
    "tokens": ("Tokens", ",d"),
    "loss": ("Loss", ".4f"),
    "perplexity": ("Perplexity", ",.2f"),
    "bits_per_byte": ("Bits per byte", ".4f"),
    "unknown_rate": ("Unknown tokens", ".2%"),
    "cache_loss": ("Loss with cache", ".4f"),
    "cache_perplexity": ("Perplexity with cache", ",.2f"),
}
_FOR_LANGUAGE = ("column", "cache", "cache_weight", "cache_scale", "per_token")
_FOR_TRANSLATION = ("beam", "length_penalty", "lowercase", "columns", "header")


def evaluate(
    context: Context,
    model: options.Model,
    text: Annotated[
        list[str],
        Argument(
            metavar="TEXT", help="Files, folders or a data set. For a translator: SOURCE TARGET, or PAIRS."
        ),
    ],
    encoding: options.Encoding = None,
    column: Annotated[str | None, Option(metavar="NAME", help="Read this column of a table.")] = None,
    cache: Annotated[
        int | None, Option(metavar="N", help="Also score with a neural cache of N tokens.")
    ] = None,
    cache_weight: Annotated[float, Option(metavar="X", help="The cache's share of the mixture.")] = 0.1,
    cache_scale: Annotated[float, Option(metavar="X", help="How sharply the cache matches.")] = 0.3,
    per_token: Annotated[
        bool, Option("--per-token", help="Print each token's log-probability instead, as JSON Lines.")
    ] = False,
    beam: options.Beam = 5,
    length_penalty: options.LengthPenalty = 1.5,
    lowercase: Annotated[bool, Option("--lowercase", help="Ignore case in BLEU and chrF.")] = False,
    columns: Annotated[
        str | None, Option(metavar="A,B", help="A table's source and target, by name or number.")
    ] = None,
    header: Annotated[bool | None, Option(help="Whether a table of pairs starts with a header.")] = None,
    trust_code: options.TrustCode = False,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Measure how well a language model predicts a text, or a translator's BLEU and chrF."""
    from gatewright.models.loading import load
    from gatewright.models.translator import Translator
    from gatewright.text import PairOptions, read_pairs

    if per_token and cache is not None:
        raise InputError("--per-token gives the model's own scores. Leave out --cache.")
    loaded = load(model, trust_code=trust_code, device=device)
    if isinstance(loaded, Translator):
        _refuse(context, _FOR_LANGUAGE, "a translator")
        pairs = read_pairs(options.source(text), PairOptions(encoding, columns, header), "test")
        for note in pairs.notes:
            say(note)
        scores = loaded.evaluate(pairs, beam=beam, length_penalty=length_penalty, lowercase=lowercase)
        if json:
            write_json({name: result.figures() for name, result in scores.items()})
        else:
            for label, result in (("BLEU", scores["bleu"]), ("chrF", scores["chrf"])):
                write(f"{label:<10}{result.score:>7.2f}  {result.signature}\n")
        return
    _refuse(context, _FOR_TRANSLATION, "a language model")
    read = loaded.read(options.source(text), encoding, column)
    if per_token:
        for score in loaded.score(read):
            write_json(score._asdict())
        return
    figures = loaded.evaluate(read, cache=cache, cache_weight=cache_weight, cache_scale=cache_scale).figures()
    if json:
        write_json(figures)
        return
    for name, value in figures.items():
        label, layout = _LINES[name]
        write(f"{label:<22}{value:>12{layout}}\n")


def _refuse(context: Context, names: tuple[str, ...], kind: str) -> None:
    for option in context.command.params:
        if option.name in names and context.params[option.name] != option.default:
            raise InputError(f"{option.opts[0]} does not apply to {kind}. Leave it out.")
