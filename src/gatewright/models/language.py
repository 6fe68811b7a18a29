"""A trained language model, as its user sees it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from os import PathLike
from typing import Any, NamedTuple

from gatewright.cells import CellSpec
from gatewright.decoding import GenerationSettings, Sample, generate_text, stream_text
from gatewright.errors import GatewrightError, InputError
from gatewright.models.evaluation import independent_spans, perplexity, score_spans
from gatewright.models.network import LanguageNetwork
from gatewright.models.neural_cache import CacheSettings, NeuralCache
from gatewright.models.stepper import LanguageStepper
from gatewright.text import ReadOptions, Source, Text, Tokenizer, encode_text, read_text
from gatewright.text.limits import check_range

KIND = "language-model"
_ROWS = 64


@dataclass(frozen=True)
class Evaluation:
    """`loss` is in nats per token. An unknown token costs only its own probability, not its spelling."""

    tokens: int
    loss: float
    perplexity: float
    bits_per_byte: float
    unknown_rate: float
    cache_loss: float | None = None
    cache_perplexity: float | None = None

    def figures(self) -> dict[str, float]:
        """The figures that were measured, by name."""
        return {name: value for name, value in asdict(self).items() if value is not None}


class TokenScore(NamedTuple):
    """A token, and the natural logarithm of its probability given the text before it."""

    token: str
    log_probability: float


class LanguageModel:
    """A network with its tokenizer. Get one from `gatewright.train` or `gatewright.load`."""

    def __init__(self, network: LanguageNetwork, tokenizer: Tokenizer, cell: CellSpec) -> None:
        self.network, self.tokenizer, self.cell = network, tokenizer, cell

    @property
    def tokenizers(self) -> tuple[Tokenizer, ...]:
        return (self.tokenizer,)

    def __repr__(self) -> str:
        a = self.network.architecture
        tokens = f"{a.vocabulary:,} {self.tokenizer.kind} tokens"
        return f"<LanguageModel: {self.cell.name}, {a.layers} x {a.hidden}, {tokens}>"

    def generate(self, prompt: str = "", *, samples: int | None = None, **settings: Any) -> Any:
        """The prompt and its continuation: a string, or a list of strings if `samples` is given.

        The keywords are the fields of `gatewright.decoding.GenerationSettings`, and `int8`, which rounds
        the matrices to eight bits for speed.
        """
        if samples is None:
            return self.samples(prompt, **settings)[0].text
        return [sample.text for sample in self.samples(prompt, samples=samples, **settings)]

    def samples(self, prompt: str = "", **settings: Any) -> list[Sample]:
        """As `generate`, with each sample's continuation, its score in a search, and whether it was cut."""
        return generate_text(*self._decoding(prompt, settings))

    def stream(self, prompt: str = "", **settings: Any) -> Iterator[str]:
        """One continuation, piece by piece as it is written, without the prompt."""
        if settings.get("samples", 1) != 1:
            raise InputError("stream writes one sample. Use generate for several.")
        return (text for _, text in stream_text(*self._decoding(prompt, settings)))

    def evaluate(
        self,
        text: Source,
        *,
        encoding: str | None = None,
        column: str | int | None = None,
        batch: int = _ROWS,
        cache: int | None = None,
        cache_weight: float = 0.1,
        cache_scale: float = 0.3,
    ) -> Evaluation:
        """Score every token of files, a data set or an iterable of strings, once, with the exact softmax.

        `batch` changes only the speed. `cache` also reports the loss with a neural cache of that many tokens.
        """
        check_range("batch", batch, 1, _ROWS * 64)
        mixer = None
        if cache is not None:
            mixer = NeuralCache(
                CacheSettings(cache=cache, cache_weight=cache_weight, cache_scale=cache_scale)
            )
        ids = encode_text(self.read(text, encoding, column), self.tokenizer)
        if not len(ids):
            raise InputError("The text has no tokens. Give some text.")
        total = mixed = 0.0
        for run in score_spans(
            self.network.eval(), ids, independent_spans(self.network, ids, 1 if mixer else batch)
        ):
            total += float(run.losses.double().sum())
            if mixer:
                mixed += float(mixer.mix(run.features, run.targets, run.losses).double().sum())
        if not math.isfinite(total):
            raise GatewrightError(
                "The model's state overflows on this text. Train with a cell that bounds it."
            )
        loss, bits = total / len(ids), total / math.log(2) / ids.size
        cached = (mixed / len(ids), perplexity(mixed / len(ids))) if mixer else ()
        return Evaluation(len(ids), loss, perplexity(loss), bits, ids.unknown / len(ids), *cached)

    def score(self, text: str | PathLike[str] | Text, *, encoding: str | None = None) -> list[TokenScore]:
        """Each token's log-probability. A string is the text itself; give a `Path` for a file."""
        read = Text.of(text) if isinstance(text, str) else self.read(text, encoding)
        ids = encode_text(read, self.tokenizer)
        runs = score_spans(
            self.network.eval(), ids, independent_spans(self.network, ids, _ROWS) if len(ids) else []
        )
        ordered = sorted((run.start, run.targets.tolist(), run.losses.tolist()) for run in runs)
        pairs = (pair for _, targets, losses in ordered for pair in zip(targets, losses, strict=True))
        return [TokenScore(self.tokenizer.pieces[token], -loss) for token, loss in pairs]

    def read(self, text: Source, encoding: str | None = None, column: str | int | None = None) -> Text:
        """Read text as this model's training text was read. A data set's bare name is its test part."""
        return read_text(text, ReadOptions(encoding, self.network.architecture.lines, column), "test")

    def _decoding(
        self, prompt: str, settings: Mapping[str, Any]
    ) -> tuple[LanguageStepper, Tokenizer, str, GenerationSettings, bool]:
        chosen = GenerationSettings(**{name: value for name, value in settings.items() if name != "int8"})
        stepper = LanguageStepper(self.network.eval(), settings.get("int8", False))
        return stepper, self.tokenizer, prompt, chosen, self.network.architecture.lines
