"""Opens a model's folder, whatever its kind."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from gatewright.cells import CellSpec
from gatewright.devices import CPU, DeviceChoice, choose_device, is_auto
from gatewright.errors import InputError
from gatewright.models import folder, language, translator
from gatewright.models.cell_record import CellChoice, CellRecord, source_of
from gatewright.models.folder import Blueprint
from gatewright.models.language import LanguageModel
from gatewright.models.network import Architecture, LanguageNetwork
from gatewright.models.size import Quota, require_room
from gatewright.models.tensor_file import fit_each_other, read_tensors
from gatewright.models.translator import Translator
from gatewright.models.translator_network import TranslatorArchitecture, TranslatorNetwork
from gatewright.text import Tokenizer, tokenizer_from_json

Model = TypeVar("Model", LanguageModel, Translator)

# A GPU decodes with a launch for each operation and a wait for each token, the CPU with one native call.
_MOST_BYTES_DECODED_ON_CPU = 100_000_000


@dataclass(frozen=True)
class _Kind:
    model: type[LanguageModel | Translator]
    architecture: type[Architecture | TranslatorArchitecture]
    network: Callable[[Any, CellSpec], Any]
    assemble: Callable[[Any, Sequence[Tokenizer], CellSpec], LanguageModel | Translator]
    use: str


_KINDS = {
    language.KIND: _Kind(
        LanguageModel,
        Architecture,
        LanguageNetwork,
        lambda network, tokenizers, cell: LanguageModel(network, tokenizers[0], cell),
        "a language model, not a translator. Use it with `train` and `generate`",
    ),
    translator.KIND: _Kind(
        Translator,
        TranslatorArchitecture,
        TranslatorNetwork,
        Translator,
        "a translator, not a language model. Use it with `train-translator` and `translate`",
    ),
}


def load(
    model: str | PathLike[str],
    *,
    cell: CellChoice | None = None,
    trust_code: bool = False,
    device: DeviceChoice = "cpu",
) -> LanguageModel | Translator:
    """Load a model. One with a user's cell needs that class as `cell`, or `trust_code` to run its copy.

    `device` is where the model runs: a torch device, or "auto" for CUDA if there is one.
    """
    chosen = choose_device(device)
    return SavedModel.read(model).build(cell, trust_code, chosen)


def load_for_decoding(
    kind: type[Model], model: str | PathLike[str], trust_code: bool = False, device: DeviceChoice = "auto"
) -> Model:
    """As `load`, to write token by token with one kind of model. "auto" leaves a small one on the CPU."""
    saved = SavedModel.read(model, kind)
    small = saved.size <= _MOST_BYTES_DECODED_ON_CPU
    return saved.build(None, trust_code, CPU if small and is_auto(device) else choose_device(device))


def blueprint_of(model: LanguageModel | Translator) -> Blueprint:
    """What a model's folder holds beside the weights."""
    kind = next(name for name, known in _KINDS.items() if isinstance(model, known.model))
    tokenizers = tuple(tokenizer.to_json() for tokenizer in model.tokenizers)
    architecture = asdict(model.network.architecture)
    return Blueprint(kind, architecture, CellRecord.of(model.cell), tokenizers, source_of(model.cell))


def read_blueprint_of(kind: type[LanguageModel | Translator] | None, path: Path) -> Blueprint:
    """Refuses a folder that holds another kind of model than the one given."""
    blueprint = folder.read_blueprint(path)
    if kind not in (None, _KINDS[blueprint.kind].model):
        raise InputError(f"{path} holds {_KINDS[blueprint.kind].use}.")
    return blueprint


@dataclass(frozen=True)
class SavedModel:
    """A folder's contents, read and checked. No code has run."""

    path: Path
    blueprint: Blueprint
    weights: dict[str, Tensor]

    @staticmethod
    def read(
        model: str | PathLike[str], kind: type[LanguageModel | Translator] | None = None
    ) -> "SavedModel":
        path = Path(model).expanduser()
        blueprint = read_blueprint_of(kind, path)
        return SavedModel(path, blueprint, read_tensors(path / folder.WEIGHTS, blueprint)[0])

    @property
    def size(self) -> int:
        """The weights' bytes."""
        return sum(weight.nbytes for weight in self.weights.values())

    def build(self, cell: CellChoice | None, trust_code: bool, device: torch.device = CPU) -> Any:
        """The model. Anyone can make a seal, so the description is believed only as far as the weights go."""
        blueprint, kind = self.blueprint, _KINDS[self.blueprint.kind]
        files = zip(blueprint.tokenizers, folder.TOKENIZERS[blueprint.kind], strict=True)
        tokenizers = [tokenizer_from_json(text, str(self.path / name)) for text, name in files]
        try:
            architecture = kind.architecture.from_mapping(blueprint.architecture)
        except InputError as error:
            raise InputError(
                f"{self.path / folder.DESCRIPTION} describes a model that this version cannot build "
                f"({str(error).partition('. ')[0]}). Upgrade, or copy it again from the original."
            ) from None
        if architecture.vocabularies != tuple(map(len, tokenizers)):
            raise folder.damaged(self.path / folder.DESCRIPTION)
        numbers = sum(weight.numel() for weight in self.weights.values())
        require_room(numbers, {device: self.size}, "load", "Give --device cpu.")
        spec = blueprint.cell.resolve(self.path, cell, trust_code)
        misfit = InputError(
            f"The weights in {self.path} do not fit {spec.name}. Use the cell as it was trained."
        )
        # A user's own cell is trusted, and may make tensors that it does not save.
        slack = 4 if blueprint.cell.built_in else math.inf
        quota = Quota(slack * numbers, slack * len(self.weights), misfit)
        try:
            with torch.random.fork_rng(devices=[]), quota:
                network = kind.network(architecture, spec)
        except (ArithmeticError, RuntimeError) as error:  # an option that no run can have had
            raise misfit from error
        if not fit_each_other(self.weights, network.state_dict()):
            raise misfit
        network.load_state_dict(self.weights)
        return kind.assemble(network.to(device).eval(), tokenizers, spec)
