"""Opens a model's folder, whatever its kind."""

from os import PathLike
from pathlib import Path
from typing import TypeVar

from gatewright.errors import InputError
from gatewright.models import folder, language, translator
from gatewright.models.cell_record import CellChoice
from gatewright.models.language import LanguageModel
from gatewright.models.translator import Translator

Model = TypeVar("Model", LanguageModel, Translator)

_KINDS: dict[str, type[LanguageModel | Translator]] = {
    language.KIND: LanguageModel,
    translator.KIND: Translator,
}
_USES = {
    language.KIND: "a language model, not a translator. Use it with `train` and `generate`",
    translator.KIND: "a translator, not a language model. Use it with `train-translator` and `translate`",
}


def load(
    model: str | PathLike[str], *, cell: CellChoice | None = None, trust_code: bool = False
) -> LanguageModel | Translator:
    """Load a model. One with a user's cell needs that class as `cell`, or `trust_code` to run its copy."""
    path = Path(model).expanduser()
    blueprint = folder.read_blueprint(path)
    weights, _ = folder.read_tensors(path / folder.WEIGHTS, blueprint)
    return _KINDS[blueprint.kind].from_saved(
        blueprint, blueprint.cell.resolve(path, cell, trust_code), weights
    )


def load_as(
    kind: type[Model], model: str | PathLike[str], *, cell: CellChoice | None = None, trust_code: bool = False
) -> Model:
    """As `load`, where only one kind of model will do."""
    require_kind(kind, Path(model).expanduser())
    loaded = load(model, cell=cell, trust_code=trust_code)
    assert isinstance(loaded, kind)
    return loaded


def require_kind(kind: type[LanguageModel | Translator], path: Path) -> None:
    """Refuse a folder that holds the other kind of model."""
    found = folder.read_blueprint(path).kind
    if _KINDS[found] is not kind:
        raise InputError(f"{path} holds {_USES[found]}.")
