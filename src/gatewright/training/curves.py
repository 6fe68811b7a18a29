"""Draws the loss curves as SVG. A plotting library would cost seconds at every save."""

import math
from collections.abc import Sequence

from gatewright.training.events import Measured

_WIDTH, _HEIGHT = 720, 400
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 690, 40, 350


def draw_curves(log: Sequence[Measured]) -> str:
    """Training and validation loss against the step, for a log of at least one line."""
    training = [(line.step, line.loss) for line in log]
    validation = [(line.step, line.validation["loss"]) for line in log if line.validation]
    losses = [loss for _, loss in training + validation]
    steps, levels = _ticks(0, max(log[-1].step, 5)), _ticks(min(losses), max(losses))

    def x(step: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * step / steps[-1], 1)

    def y(loss: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (loss - levels[0]) / (levels[-1] - levels[0]), 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_LEFT}" y="24">Loss, in nats per token</text>',
        f'<text x="{(_LEFT + _RIGHT) // 2}" y="{_BOTTOM + 40}" text-anchor="middle">Step</text>',
    ]
    for level in levels:
        parts.append(f'<path d="M{_LEFT} {y(level)}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y(level)}" dy="4" text-anchor="end">{level:g}</text>')
    parts += [f'<text x="{x(at)}" y="{_BOTTOM + 20}" text-anchor="middle">{at:,.0f}</text>' for at in steps]
    series = [("training", training, "#0072b2", 0), ("validation", validation, "#d55e00", 3.5)]
    for place, (name, points, colour, radius) in enumerate(series):
        line = " ".join(f"{x(step)},{y(loss)}" for step, loss in points)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [
            f'<circle cx="{x(s)}" cy="{y(v)}" r="{radius}" fill="{colour}"/>' for s, v in points if radius
        ]
        parts.append(f'<text x="{_RIGHT - 140 + 75 * place}" y="24" fill="{colour}">{name}</text>')
    return "\n".join([*parts, "</svg>\n"])


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that span the range."""
    rough = max(high - low, 0.01 * abs(high), 1e-9) / 6
    unit = 10.0 ** math.floor(math.log10(rough))
    gap = next(size * unit for size in (1, 2, 5, 10) if size * unit >= rough)
    first = math.floor(low / gap)
    return [place * gap for place in range(first, max(math.ceil(high / gap), first + 1) + 1)]
