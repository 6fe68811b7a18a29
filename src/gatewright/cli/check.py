"""`gatewright check`."""

import math
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit, Option

from gatewright.cli import options
from gatewright.cli.output import write, write_json


def check(
    cell: Annotated[str, Argument(metavar="FILE.py:CLASS", help="The cell, or a built-in name.")],
    embedding: Annotated[int, Option(metavar="N", help="The width of the input.")] = 128,
    hidden: Annotated[int, Option(metavar="N", help="The number of units.")] = 128,
    json: options.Json = False,
) -> None:
    """Check a cell's gradients and stability, and show its plan and its speed-up."""
    from gatewright.layers import checking

    found = checking.check(cell, embedding, hidden)
    if json:
        write_json({name: None if value == math.inf else value for name, value in asdict(found).items()})
    else:
        lines = [found.plan, ""]
        if found.kernel_error is not None:
            lines.append(f"Kernel against the eager route: relative error {found.kernel_error:.0e}")
        lines.append(f"Gradients against finite differences: relative error {found.gradient_error:.0e}")
        lines.append(
            f"Over {checking.LONG_STEPS:,} steps: largest state {found.largest_state:.3g}, "
            f"largest gradient {found.largest_gradient:.3g}"
        )
        speed = f"Training on {checking.TIMED_STEPS} steps of {checking.TIMED_BATCH} rows: "
        speed += f"{found.eager_ms:.1f} ms eager"
        if found.compiled_ms is not None:
            gain = found.eager_ms / found.compiled_ms
            speed += f", {found.compiled_ms:.1f} ms compiled, a speed-up of {gain:.1f}x"
        lines += [speed, "", *(f"Problem: {problem}." for problem in found.problems)]
        write("\n".join(lines if found.problems else [*lines, "No problems found."]) + "\n")
    if found.problems:
        raise Exit(1)
