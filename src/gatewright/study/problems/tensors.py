"""A user's own tensors and loss."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from gatewright.errors import InputError
from gatewright.study.problems.base import overlap_cautions
from gatewright.study.problems.sequences import Examples, SequenceProblem
from gatewright.study.records import Subject
from gatewright.text.limits import check_range
from gatewright.training.randomness import Purpose, generator
from gatewright.training.settings import Settings

Loss = Callable[[Tensor, Tensor], Tensor]
_MOST_IDS = 2**16


class Tensors(SequenceProblem):
    """Examples as (inputs, targets) or (inputs, targets, lengths), in tensors or arrays.

    Args:
        train: inputs are floats of (examples, steps, features), or ids of (examples, steps). Targets are
            floats or class numbers, for each example or for each step.
        valid: without it, a random tenth of `train` is held out. So it is for `test`.
        loss: takes predictions of (rows, outputs) and their targets, and returns the mean. A row is an
            example, or a step. By default, the squared error for floats and the cross-entropy for classes.
        outputs: the width of a prediction, if it is not that of a target or the number of classes.
        every_step: whether there is a target for each step, where the shapes leave that open.
    """

    def __init__(
        self,
        train: Sequence[Any],
        valid: Sequence[Any] | None = None,
        test: Sequence[Any] | None = None,
        *,
        loss: Loss | None = None,
        outputs: int | None = None,
        every_step: bool | None = None,
    ) -> None:
        check_range("outputs", outputs, 1, _MOST_IDS, optional=True)
        self.train = _examples("train", train)
        self.every_step = _has_step_targets(self.train) if every_step is None else every_step
        self.test = self._hold_out() if test is None else _examples("test", test)
        self.valid = self._hold_out() if valid is None else _examples("valid", valid)
        parts = {"train": self.train, "valid": self.valid, "test": self.test}
        layouts = {name: self._layout(name, part) for name, part in parts.items()}
        for name in ("valid", "test"):
            if layouts[name] != layouts["train"]:
                raise InputError(
                    f"The {name} tensors differ from those of train in width or type. Match them."
                )
        x, self.classes = self.train.inputs, not self.train.targets.is_floating_point()
        self.features = x.shape[2] if x.is_floating_point() else _id_count([p.inputs for p in parts.values()])
        targets = [self._rows(part.targets, part) for part in parts.values()]
        if self.classes and (loss is None or outputs is None):
            outputs = max(outputs or 0, _id_count(targets))
        self.outputs = outputs or targets[0][0].numel()
        self.loss = loss or (F.cross_entropy if self.classes else F.mse_loss)
        self._loss_value = self._try_loss(targets[0][:64])

    def fingerprint(self) -> str:
        # A function has no content to hash, so its value on fixed predictions stands for it.
        facts = self._digests(), self.outputs, self.every_step, f"{self._loss_value:.4g}"
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    def describe(self, settings: Sequence[Settings]) -> Subject:
        sizes = (
            f"{len(self.train):,} examples train, {len(self.valid):,} validate and {len(self.test):,} test."
        )
        loss = getattr(self.loss, "__name__", type(self.loss).__name__)
        return Subject(
            kind="tensors",
            title="Your own tensors",
            facts=(sizes, f"The loss is {loss}, at {'every' if self.every_step else 'the last'} step."),
            measure="loss",
            unit="examples",
            cautions=overlap_cautions(*self._digests()),
        )

    def steps_per_epoch(self, batch: int) -> int:
        return max(1, len(self.train) // batch)

    def batch(self, seed: int, step: int, size: int) -> Examples:
        epoch, place = divmod(step, self.steps_per_epoch(size))
        if self._order[0] != (seed, epoch):
            self._order = (seed, epoch), generator(seed, Purpose.ORDER, epoch).permutation(len(self.train))
        return self.train[torch.from_numpy(self._order[1][place * size : (place + 1) * size])]

    _order: tuple[Any, Any] = (None, None)

    def figures(self, prediction: Tensor, target: Tensor) -> dict[str, Tensor]:
        # Otherwise (rows, 1) against (rows,) would broadcast to a wrong loss.
        if not self.classes and prediction.numel() == target.numel():
            prediction = prediction.view_as(target)
        figures = {"loss": self.loss(prediction, target)}
        if self.classes and target.dim() == 1 and self.outputs > 1:
            figures["accuracy"] = (prediction.argmax(-1) == target).float().mean()
        return figures

    def _hold_out(self) -> Examples:
        if len(self.train) < 2:
            raise InputError("There are too few examples to hold some out. Give more, or valid and test.")
        order = torch.from_numpy(generator(0, Purpose.ORDER).permutation(len(self.train)))
        count = max(1, len(order) // 10)
        held_out, self.train = self.train[order[:count]], self.train[order[count:]]
        return held_out

    def _layout(self, name: str, part: Examples) -> tuple[Any, ...]:
        x, y = part.inputs, part.targets
        if self.every_step and y.shape[:2] != x.shape[:2]:
            raise InputError(f"The {name} targets are not one for each step. Give (examples, steps, ...).")
        if not self._rows(y, part).isfinite().all():
            raise InputError(f"The {name} targets hold NaN or infinity. Drop those examples.")
        return x.dtype, x.shape[2:], y.dtype, y.shape[1 + self.every_step :]

    def _rows(self, targets: Tensor, part: Examples) -> Tensor:
        return targets[_inside(part)] if self.every_step else targets

    @torch.enable_grad()
    def _try_loss(self, target: Tensor) -> float:
        prediction = torch.rand(len(target), self.outputs, generator=torch.Generator().manual_seed(0))
        remedy = f"Give a loss of predictions {tuple(prediction.shape)} and targets {tuple(target.shape)}."
        try:
            value = self.figures(prediction.requires_grad_(), target)["loss"]
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            raise InputError(f"The loss fails ({' '.join(str(error).split())}). {remedy}") from error
        if not (isinstance(value, Tensor) and value.dim() == 0 and value.requires_grad):
            raise InputError(f"The loss is not one number with a gradient. {remedy}")
        return float(value.detach())

    def _digests(self) -> tuple[str, str, str]:
        return _digest(self.train), _digest(self.valid), _digest(self.test)


def _examples(name: str, given: Sequence[Any]) -> Examples:
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise InputError(
            f"{name} is not a pair of tensors. Give (inputs, targets), and lengths if they differ."
        )
    try:
        tensors = [torch.asarray(part, device="cpu", copy=True, requires_grad=False) for part in given]
    except (TypeError, ValueError, RuntimeError):
        raise InputError(
            f"{name} does not hold tensors. Give arrays of numbers, padded to one length."
        ) from None
    part = Examples(*(tensor.float() if tensor.is_floating_point() else tensor.long() for tensor in tensors))
    x, lengths = part.inputs, part.lengths
    if x.dim() != 2 + x.is_floating_point() or not x.numel():
        raise InputError(
            f"The {name} inputs have the shape {tuple(x.shape)}. "
            "Give floats of (examples, steps, features), or ids of (examples, steps)."
        )
    if part.targets.shape[:1] != x.shape[:1]:
        raise InputError(f"The {name} inputs and targets differ in number. Put the examples first in both.")
    if lengths is not None and (
        lengths.shape != x.shape[:1]
        or lengths.is_floating_point()
        or lengths.clamp(1, x.shape[1]).ne(lengths).any()
    ):
        raise InputError(f"The {name} lengths do not fit. Give each example one from 1 to {x.shape[1]}.")
    x[~_inside(part)] = 0
    if not x.isfinite().all():
        raise InputError(f"The {name} inputs hold NaN or infinity. Fill those in, or give lengths.")
    return part


def _inside(part: Examples) -> Tensor:
    """(examples, steps): false on the padding."""
    count, steps = part.inputs.shape[:2]
    lengths = torch.full((count,), steps) if part.lengths is None else part.lengths
    return torch.arange(steps) < lengths[:, None]


def _has_step_targets(part: Examples) -> bool:
    y = part.targets
    if y.shape[:2] != part.inputs.shape[:2]:
        return False
    if y.dim() == 2 and y.is_floating_point():
        raise InputError(
            f"Targets of {tuple(y.shape)} may be a number for each step or a vector for each example. "
            "Say which with every_step."
        )
    return True


def _id_count(parts: Sequence[Tensor]) -> int:
    low, high = min(int(part.min()) for part in parts), max(int(part.max()) for part in parts)
    if low < 0 or high >= _MOST_IDS:
        raise InputError(
            f"Ids and classes run from {low} to {high}. Number them from 0, below {_MOST_IDS:,}."
        )
    return high + 1


def _digest(part: Examples) -> str:
    digest = hashlib.sha256()
    for tensor in vars(part).values():
        if tensor is not None:
            digest.update(repr((tensor.dtype, tuple(tensor.shape))).encode())
            digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()
