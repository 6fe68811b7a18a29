"""How to choose tokens."""

from dataclasses import dataclass

from gatewright.errors import InputError
from gatewright.text import normalize
from gatewright.text.limits import check_range

MAX_LENGTH = 10_000_000
MAX_SAMPLES = 10_000
MAX_BEAM = 1000
MAX_TOKENS = 100_000_000  # Length times samples or beam.
MAX_LOGITS = 1_000_000_000  # Vocabulary times samples or beam: 4 GB at each step.
MAX_PROMPT_CHARACTERS = 1_000_000
DEFAULT_BEAM = 5
TRANSLATION_PENALTY = 1.5  # At 1, translations come out several percent too short.


@dataclass(frozen=True)
class BeamSettings:
    """Results rank by log-probability / length ** length_penalty.

    With `lookahead`, the search commits to its best candidate each time it has gone that many tokens.
    """

    width: int = DEFAULT_BEAM
    n_best: int = 1
    length_penalty: float = 1.0
    lookahead: int | None = None

    def __post_init__(self) -> None:
        check_range("--beam", self.width, 1, MAX_BEAM)
        check_range(f"with --beam {self.width}, the number of results", self.n_best, 1, self.width)
        check_range("--length-penalty", self.length_penalty, 0.0, 5.0)
        check_range("--lookahead", self.lookahead, 1, MAX_LENGTH, optional=True)


@dataclass(frozen=True)
class GenerationSettings:
    """Sampling, or with `beam` or `lookahead` a search for the `samples` best texts."""

    length: int = 200
    samples: int = 1
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float = 1.0
    no_repeat: int | None = None
    stop: tuple[str, ...] = ()
    beam: int | None = None
    lookahead: int | None = None
    length_penalty: float = 1.0
    allow_unknown: bool = False
    seed: int | None = None

    def __post_init__(self) -> None:
        check_range("--length", self.length, 0, MAX_LENGTH)
        check_range("--samples", self.samples, 1, MAX_SAMPLES)
        check_range("--temperature", self.temperature, 0.0, 100.0)
        check_range("--top-k", self.top_k, 1, 10**9, optional=True)
        check_range("--top-p", self.top_p, 0.0, 1.0, optional=True)
        check_range("--repetition-penalty", self.repetition_penalty, 1.0, 1e6)
        check_range("--no-repeat", self.no_repeat, 1, 256, optional=True)
        check_range("--seed", self.seed, 0, 2**63 - 1, optional=True)
        stop = (self.stop,) if isinstance(self.stop, str) else self.stop or ()
        object.__setattr__(self, "stop", tuple(map(normalize, stop)))
        if "" in self.stop:
            raise InputError("--stop is empty: give the text at which to stop")
        if self.search and (self.top_k is not None or self.top_p is not None):
            raise InputError(
                "--top-k and --top-p are for sampling: leave them out with --beam or --lookahead"
            )
        if self.length * self.rows > MAX_TOKENS:
            raise InputError(
                f"that is over {MAX_TOKENS:,} tokens in all: lower --length, --samples or --beam"
            )

    @property
    def rows(self) -> int:
        """How many texts advance side by side."""
        return self.search.width if self.search else self.samples

    @property
    def search(self) -> BeamSettings | None:
        if self.beam is None and self.lookahead is None:
            return None
        width = max(DEFAULT_BEAM, self.samples) if self.beam is None else self.beam
        return BeamSettings(width, self.samples, self.length_penalty, self.lookahead)
