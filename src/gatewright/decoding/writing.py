"""From a prompt to text: what lies between a language model's stepper and its user."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gatewright.decoding.beam import beam_search
from gatewright.decoding.sampling import sample_tokens
from gatewright.decoding.settings import MAX_LOGITS, MAX_PROMPT_CHARACTERS, BeamSettings, GenerationSettings
from gatewright.decoding.steering import FirstAmong, RepetitionControl
from gatewright.decoding.stepper import Stepper
from gatewright.errors import InputError
from gatewright.text import END, Tokenizer, normalize


@dataclass(frozen=True)
class Sample:
    """`text` is the prompt as typed, then `continuation`. It is `cut` if the length limit ended it."""

    text: str
    continuation: str
    cut: bool
    score: float | None = None  # Only a search has one.


def generate_text(
    stepper: Stepper, tokenizer: Tokenizer, prompt: str, settings: GenerationSettings, items: bool = False
) -> list[Sample]:
    """Continue a prompt with a fresh stepper of one row. With `items`, a line's end ends a sample."""
    run = _Run(stepper, tokenizer, prompt, settings, items)
    if search := settings.search:
        return run.search(search)
    parts: list[list[str]] = [[] for _ in range(settings.samples)]
    for number, text in run.sample():
        parts[number].append(text)
    texts = enumerate(map("".join, parts))
    return [Sample(prompt + text, text, cut=number not in run.finished) for number, text in texts]


def stream_text(
    stepper: Stepper, tokenizer: Tokenizer, prompt: str, settings: GenerationSettings, items: bool = False
) -> Iterator[tuple[int, str]]:
    """Like `generate_text`, as (sample number, new text). A search yields its texts when it has ended."""
    run = _Run(stepper, tokenizer, prompt, settings, items)
    if search := settings.search:
        return enumerate(sample.continuation for sample in run.search(search))
    return run.sample()


class _Writer:
    """Turns one sample's tokens into text, holding back whatever may prove to be the stop text."""

    def __init__(self, tokenizer: Tokenizer, prompt: str, unfinished: str, stop: tuple[str, ...]) -> None:
        self._decode = tokenizer.decoder("" if unfinished else prompt)
        self._typed = len(unfinished)
        # Word tokens ignore a space at the prompt's end, and must not write it a second time.
        self._spaced = bool(unfinished) and prompt.endswith(" ") and not unfinished.endswith(" ")
        self._stop = stop
        self.held = ""
        self.stopped = False

    def write(self, token: int) -> str:
        text = self._decode(token)
        if self._typed:
            text, self._typed = text[self._typed :], 0
            text = text.removeprefix(" ") if self._spaced else text
        if not self._stop:
            return text
        text = self.held + text
        if found := [at for stop in self._stop if (at := text.find(stop)) >= 0]:
            self.held, self.stopped = "", True
            return text[: min(found)]
        starts = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self._stop))
        safe = next(starts, len(text))
        self.held = text[safe:]
        return text[:safe]


class _Run:
    """A stepper that has read all of a prompt but its last token."""

    def __init__(
        self, stepper: Stepper, tokenizer: Tokenizer, prompt: str, settings: GenerationSettings, items: bool
    ) -> None:
        self._prompt, self._clean = prompt, normalize(prompt)
        if len(prompt) > MAX_PROMPT_CHARACTERS:
            raise InputError(f"the prompt has over {MAX_PROMPT_CHARACTERS:,} characters: give only its end")
        if settings.rows * len(tokenizer) > MAX_LOGITS:
            raise InputError(f"--samples times the vocabulary is over {MAX_LOGITS:,}: ask for fewer samples")
        encoded = tokenizer.encode_prompt(self._clean)
        ids = np.append(END, encoded.ids)
        for position in range(len(ids) - 1):
            stepper.step(ids[position : position + 1])
        self._first = int(ids[-1])
        self._end = END if items else None
        if settings.repetition_penalty != 1 or settings.no_repeat:
            penalty, no_repeat = settings.repetition_penalty, settings.no_repeat
            stepper = RepetitionControl(stepper, ids[:-1], penalty, no_repeat, self._end)
        self._steps = settings.length
        if encoded.unfinished and settings.length:
            stepper = FirstAmong(stepper, encoded.choices)
            self._steps += 1  # Completing the prompt's last token is not one of the tokens asked for.
        self._stepper, self._tokenizer, self._settings = stepper, tokenizer, settings
        self._unfinished = encoded.unfinished
        self._banned = [] if settings.allow_unknown else tokenizer.unwritable
        self.finished: set[int] = set()

    def _writer(self) -> _Writer:
        return _Writer(self._tokenizer, self._clean, self._unfinished, self._settings.stop)

    def sample(self) -> Iterator[tuple[int, str]]:
        writers = [self._writer() for _ in range(self._settings.samples)]
        end, finished = self._end, self.finished
        steps = sample_tokens(
            self._stepper, self._first, self._steps, self._settings, end, self._banned, finished
        )
        for alive, tokens in steps:
            for number, token in zip(alive, tokens, strict=True):
                writer = writers[number]
                if token != end and (text := writer.write(token)):
                    yield number, text
                if token == end or writer.stopped:
                    finished.add(number)
        yield from ((number, writer.held) for number, writer in enumerate(writers) if writer.held)

    def search(self, search: BeamSettings) -> list[Sample]:
        samples: dict[str, Sample] = {}  # Different tokens can spell one text, or agree up to the stop.
        (best,) = beam_search(self._stepper, [self._first], self._steps, search, self._end, self._banned)
        for found in best:
            writer = self._writer()
            written = [writer.write(token) for token in found.tokens if not writer.stopped]
            text = "".join(written) + writer.held
            cut = found.cut and not writer.stopped
            samples.setdefault(text, Sample(self._prompt + text, text, cut, found.score))
        return list(samples.values())
