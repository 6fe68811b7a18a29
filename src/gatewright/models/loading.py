"""Opens a model's folder, whatever its kind."""

from os import PathLike
from pathlib import Path

from gatewright.models import folder, language
from gatewright.models.cell_record import CellChoice
from gatewright.models.language import LanguageModel

_KINDS = {language.KIND: LanguageModel}


def load(
    model: str | PathLike[str], *, cell: CellChoice | None = None, trust_code: bool = False
) -> LanguageModel:
    """Load a model. One with a user's cell needs that class as `cell`, or `trust_code` to run its copy."""
    path = Path(model).expanduser()
    blueprint = folder.read_blueprint(path)
    weights, _ = folder.read_tensors(path / folder.WEIGHTS, blueprint)
    return _KINDS[blueprint.kind].from_saved(
        blueprint, blueprint.cell.resolve(path, cell, trust_code), weights
    )
