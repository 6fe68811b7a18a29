"""`gatewright evaluate`."""

from typing import Annotated

from typer import Option

from gatewright.cli import options
from gatewright.cli.output import write, write_json

_LINES = {
    "tokens": ("Tokens", ",d"),
    "loss": ("Loss", ".4f"),
    "perplexity": ("Perplexity", ",.2f"),
    "bits_per_byte": ("Bits per byte", ".4f"),
    "unknown_rate": ("Unknown tokens", ".2%"),
    "cache_loss": ("Loss with cache", ".4f"),
    "cache_perplexity": ("Perplexity with cache", ",.2f"),
}


def evaluate(
    model: options.Model,
    text: options.Texts,
    encoding: Annotated[str | None, Option(metavar="NAME", help="The encoding, if it is not UTF-8.")] = None,
    column: Annotated[str | None, Option(metavar="NAME", help="Read this column of a table.")] = None,
    cache: Annotated[
        int | None, Option(metavar="N", help="Also score with a neural cache of N tokens.")
    ] = None,
    cache_weight: Annotated[float, Option(metavar="X", help="The cache's share of the mixture.")] = 0.1,
    cache_scale: Annotated[float, Option(metavar="X", help="How sharply the cache matches.")] = 0.3,
    per_token: Annotated[
        bool, Option("--per-token", help="Print each token's log-probability instead, as JSON Lines.")
    ] = False,
    trust_code: options.TrustCode = False,
    json: options.Json = False,
) -> None:
    """Measure how well a model predicts a text."""
    from gatewright.errors import InputError
    from gatewright.models.loading import load

    if per_token and cache is not None:
        raise InputError("--per-token gives the model's own scores. Leave out --cache.")
    loaded = load(model, trust_code=trust_code)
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
