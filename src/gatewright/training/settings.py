"""Every setting of a run. A field's name is also its keyword in Python, its key in a file, and its flag."""

from dataclasses import dataclass
from typing import Any

from gatewright.errors import InputError
from gatewright.models import limits
from gatewright.models.validated import Validated, setting

BUDGETS = ("minutes", "epochs", "steps")


def _in(group: str) -> Any:
    return lambda *args, **bounds: setting(*args, **bounds, group=group)


_budget, _text, _model, _regular = _in("Budget"), _in("Text"), _in("Model"), _in("Regularisation")
_update, _check = _in("Optimiser"), _in("Validation")


@dataclass(frozen=True, kw_only=True)
class Settings(Validated):
    """What all tasks share. None is a value that is off, or that the budget rule has yet to choose."""

    minutes: float | None = _budget(
        None, "Finish within this time. With no budget given, 3.", above=0, most=1e6
    )
    epochs: int | None = _budget(None, "Read the training data this many times.", least=1, most=10**6)
    steps: int | None = _budget(None, "Make this many updates.", least=1, most=10**12)
    revisions: tuple[tuple[int, int], ...] = ()
    """How a time budget changed `steps` on the way: see `Plan`."""
    seed: int = _budget(0, "Decides the first weights, the batches and the masks.", least=0, below=2**63)

    encoding: str | None = _text(None, "The files' encoding, if it is not UTF-8: latin-1, cp1252, ...")
    tokens: str | None = _text(
        None, "The kind of token.", choices=("char", "pair", "word", "whitespace", "bpe")
    )
    lower: bool = _text(False, "Lower-case the text.")
    min_count: int | None = _text(None, "Tokens seen less often become unknown.", least=1)
    vocabulary: int | None = _text(None, "Keep at most this many tokens.", least=3, most=limits.MOST_TOKENS)

    cell: str = _model("lstm", "NAME, 'NAME(option=value)' or FILE.py:CLASS.")
    hidden: int | None = _model(None, "Units in each layer.", least=1, most=limits.MOST_UNITS)
    layers: int = _model(1, "Recurrent layers.", least=1, most=limits.MOST_LAYERS)
    embedding: int | None = _model(
        None, "The width of a token's vector.", least=1, most=limits.MOST_EMBEDDING
    )
    tied: bool | None = _model(None, "Use the embedding as the output's weights.")
    residual: bool = _model(False, "Add each layer's input to its output.")
    init_range: float | None = _model(
        None, "Start the weights uniform in plus or minus this.", above=0, most=10
    )

    dropout: float | None = _regular(None, "On the embedding and on each layer's output.", least=0, below=1)
    locked_dropout: bool = _regular(True, "Share a dropout mask among all steps of a batch.")
    weight_drop: float = _regular(0.0, "Dropout on the recurrent weights.", least=0, below=1)
    zoneout: float = _regular(0.0, "The chance that a unit keeps its last value.", least=0, below=1)
    weight_decay: float | None = _regular(None, "On matrices, not on biases.", least=0)
    average: float = _regular(0.0, "Average the weights over this last share of the run.", least=0, most=1)

    batch: int | None = _update(None, "Sequences in a step.", least=1, most=2**16)
    optimizer: str = _update("adamw", "The update rule.", choices=("adamw", "adam", "sgd"))
    lr: float | None = _update(None, "The highest learning rate.", above=0, most=1e6)
    embedding_rate: float | None = _update(None, "A factor on the embedding's rate.", above=0, most=1e3)
    beta2: float = _update(0.99, "Adam's memory of squared gradients.", least=0, below=1)
    clip: float = _update(1.0, "The largest norm of the gradient, or 0 for no limit.", least=0)
    sparse: bool | None = _update(None, "Let Adam update only the embedding's rows that a step used.")
    schedule: str = _update("linear", "How the rate falls.", choices=("linear", "constant", "epoch"))
    warmup: float = _update(0.02, "The share of the run over which the rate rises.", least=0, most=1)
    cooldown: float = _update(0.7, "linear: the last share, in which the rate falls to 0.", above=0, most=1)
    decay: float = _update(0.5, "epoch: the rate's factor for each epoch.", above=0, most=1)
    decay_after: int = _update(0, "epoch: the epochs at the full rate.", least=0)

    validations: int = _check(6, "How many, spread evenly. Each saves the run.", least=1, most=10**6)
    plateau: bool = _check(False, "Halve the rate after each validation that is not the best.")
    patience: int = _check(0, "Stop after this many validations in a row that are not the best.", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        budgets = [name for name in BUDGETS if getattr(self, name) is not None]
        if len(budgets) > 1:
            raise InputError(f"{' and '.join(budgets)} are each a budget. Give only one.")
        last = 0
        for pair in self.revisions:
            whole = isinstance(pair, tuple | list) and [type(number) for number in pair] == [int, int]
            if not (whole and last < pair[0] < min(pair[1], self.steps or 0)):
                raise InputError(
                    "revisions do not fit the steps. Give both as a run recorded them, or neither."
                )
            last = pair[0]
        object.__setattr__(self, "revisions", tuple(map(tuple, self.revisions)))


@dataclass(frozen=True, kw_only=True)
class LanguageSettings(Settings):
    """The settings of a language model."""

    lines: bool | None = _text(None, "Each line is an item of its own, such as a name or a title.")
    column: str | int | None = _text(None, "Read this column of a CSV, TSV or JSON Lines file.")

    one_hot: bool = _model(False, "Feed tokens as one-hot vectors, with no embedding.")
    embedding_scale: float | None = _model(None, "Multiply the cell's input by this.", above=0, most=1e3)
    vectors: str | None = _model(None, "Start the embedding from cbow, skipgram, or a file of vectors.")
    freeze_vectors: bool = _model(False, "Do not train the embedding.")

    embedding_dropout: float | None = _regular(
        None, "On the embedding, in place of --dropout.", least=0, below=1
    )

    unroll: int | None = _update(None, "Tokens that the gradient flows back through.", least=1, most=2**16)
    shuffle: bool = _update(True, "Cut the text into batches differently in each epoch.")
    sum_steps: bool = _update(False, "Sum the loss over a batch's steps, not average it.")
    softmax_samples: int | None = _update(None, "Rare tokens scored in a step, or 0 for all.", least=0)
    softmax_head: int | None = _update(None, "Common tokens scored beside those samples.", least=1)

    valid_tokens: int | None = _check(None, "Validate on about this many tokens, or 0 for all.", least=0)
    sample_length: int | None = _check(
        None, "Tokens in the sample made at each validation.", least=0, most=10**5
    )
    sample_prompt: str = _check("", "The start of that sample.")
