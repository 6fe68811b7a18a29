"""`gatewright cells`."""

import inspect
import textwrap

from gatewright.cli import options
from gatewright.cli.output import write, write_json


def cells(json: options.Json = False) -> None:
    """List the built-in cells, with their options."""
    from gatewright.cells import BUILT_IN, cell_options
    from gatewright.cells.options import format_options

    rows = {
        name: {
            "summary": (inspect.getdoc(cell) or "").partition("\n")[0],
            "state": cell.state,
            "options": {key: option.default for key, option in cell_options(cell).items()},
        }
        for name, cell in BUILT_IN.items()
    }
    if json:
        write_json(rows)
        return
    indent = " " * (max(map(len, rows)) + 2)
    for name, row in rows.items():
        write(f"{name:<{len(indent)}}{row['summary']}\n")
        if isinstance(row["options"], dict) and row["options"]:
            write(
                textwrap.fill(
                    format_options(row["options"]), 110, initial_indent=indent, subsequent_indent=indent
                )
            )
            write("\n")
    write("\nChoose with --cell NAME or --cell 'NAME(option=value)', or your own: --cell FILE.py:CLASS.\n")
