"""What a run tells its callback, and how it can end early."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from gatewright.errors import GatewrightError
from gatewright.training.settings import Settings

Ending = Literal["finished", "stopped early", "interrupted", "diverged"]


@dataclass(frozen=True)
class Note:
    """Something that the user should know, in one line."""

    text: str


@dataclass(frozen=True)
class Started:
    """The data is ready and every setting is chosen. `step` is 0 unless the run is resumed."""

    settings: Settings
    parameters: int
    step: int
    steps: int
    steps_per_epoch: int
    timed: bool
    """Whether a deadline will revise `steps`."""


@dataclass(frozen=True)
class Stepped:
    """One update is done. `loss` is the mean over its `tokens`, and `steps` is the plan's present total."""

    step: int
    steps: int
    loss: float
    tokens: int


@dataclass(frozen=True)
class Measured:
    """A line of the metrics log. `loss` is the mean training loss since the line before."""

    step: int
    epoch: float
    seconds: float
    tokens: int
    rate: float
    loss: float
    validation: dict[str, float] | None = None
    best: bool = False
    sample: str | None = None


@dataclass(frozen=True)
class Ended:
    """The run is over. `best` is the validation whose weights are kept, if there was one."""

    ending: Ending
    step: int
    seconds: float
    best: Measured | None


Event = Note | Started | Stepped | Measured | Ended
Callback = Callable[[Event], object]


class DivergedError(GatewrightError, ArithmeticError):
    """The loss or a gradient is no longer finite."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended the run, and it is saved."""
