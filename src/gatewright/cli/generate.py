"""`gatewright generate`."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from gatewright.cli import options
from gatewright.cli.output import say, write, write_json


def generate(
    model: options.Model,
    prompt: Annotated[str, Option(metavar="TEXT", help="The text to continue.")] = "",
    length: Annotated[int, Option(metavar="N", help="Tokens to write.")] = 200,
    samples: Annotated[int, Option(metavar="N", help="Texts to write. With --beam, the best N.")] = 1,
    temperature: Annotated[float, Option(metavar="T", help="Lower is tamer, and 0 is greedy.")] = 1.0,
    top_k: Annotated[int | None, Option(metavar="K", help="Draw from the K likeliest tokens.")] = None,
    top_p: Annotated[float | None, Option(metavar="P", help="Draw from the likeliest that sum to P.")] = None,
    repetition_penalty: Annotated[float, Option(metavar="X", help="Above 1, tokens repeat less.")] = 1.0,
    no_repeat: Annotated[int | None, Option(metavar="N", help="Repeat no run of N tokens.")] = None,
    stop: Annotated[
        list[str] | None, Option(metavar="TEXT", help="Stop before this. May be repeated.")
    ] = None,
    beam: Annotated[int | None, Option(metavar="N", help="Search with N candidates, not sample.")] = None,
    lookahead: Annotated[int | None, Option(metavar="N", help="Search N tokens ahead, then commit.")] = None,
    length_penalty: Annotated[float, Option(metavar="X", help="A search ranks by score / length^X.")] = 1.0,
    allow_unknown: Annotated[
        bool, Option("--allow-unknown", help="Let the unknown token be written.")
    ] = False,
    seed: Annotated[int | None, Option(metavar="N", help="The same seed writes the same text.")] = None,
    int8: Annotated[bool, Option("--int8", help="Round the weights to eight bits, for speed.")] = False,
    trust_code: options.TrustCode = False,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Write text with a trained model."""
    from gatewright.models.language import LanguageModel
    from gatewright.models.loading import load_for_decoding
    from gatewright.text import UNKNOWN

    loaded = load_for_decoding(
        LanguageModel, model, trust_code, "cpu" if int8 and device == "auto" else device
    )
    settings = {
        "length": length,
        "samples": samples,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "repetition_penalty": repetition_penalty,
        "no_repeat": no_repeat,
        "stop": stop or (),
        "beam": beam,
        "lookahead": lookahead,
        "length_penalty": length_penalty,
        "allow_unknown": allow_unknown,
        "seed": seed,
        "int8": int8,
    }
    if unknown := int((loaded.tokenizer.encode(prompt) == UNKNOWN).sum()):
        say(f"The model does not know {unknown:,} of the prompt's tokens.")
    if json:
        write_json([asdict(sample) for sample in loaded.samples(prompt, **settings)])
    elif samples == 1:
        pieces = loaded.stream(prompt, **settings)
        write(prompt)
        for piece in pieces:
            write(piece)
        write("\n")
    else:
        between = "\n" if loaded.network.architecture.lines else "\n\n-----\n\n"
        write(between.join(sample.text for sample in loaded.samples(prompt, **settings)) + "\n")
