"""`gatewright export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gatewright.cli import options
from gatewright.cli.output import write, write_json


def export(
    model: options.Model,
    out: Annotated[Path, Option("--out", "-o", metavar="FOLDER", help="The folder to write.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an export in the folder.")] = False,
    trust_code: options.TrustCode = False,
    json: options.Json = False,
) -> None:
    """Write a model as ONNX, to run it without PyTorch."""
    from gatewright.models.export import export

    done = export(model, out, overwrite=overwrite, trust_code=trust_code)
    if json:
        write_json({"folder": str(done.folder), "files": done.files, "difference": done.difference})
        return
    for name, size in done.files.items():
        write(f"{size:>13,} bytes  {done.folder / name}\n")
    write(f"Checked in onnxruntime: the largest difference from PyTorch is {done.difference:.1e}.\n")
