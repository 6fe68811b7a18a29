"""Recurrent cells written in plain PyTorch, compiled to fused kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gatewright.cells import Cell as Cell
    from gatewright.errors import CompileError as CompileError
    from gatewright.errors import EagerWarning as EagerWarning
    from gatewright.errors import GatewrightError as GatewrightError
    from gatewright.errors import InputError as InputError
    from gatewright.layers import GRU as GRU
    from gatewright.layers import LSTM as LSTM
    from gatewright.layers import RNN as RNN
    from gatewright.layers import Recurrent as Recurrent
    from gatewright.layers.checking import check as check
    from gatewright.metrics import score as score
    from gatewright.models.export import export as export
    from gatewright.models.language import LanguageModel as LanguageModel
    from gatewright.models.loading import load as load
    from gatewright.models.translator import Translator as Translator
    from gatewright.study import compare as compare
    from gatewright.study.published import reproduce as reproduce
    from gatewright.training.events import DivergedError as DivergedError
    from gatewright.training.language import train as train
    from gatewright.training.translation import train_translator as train_translator

__version__ = "0.2.0"

# Names load on first use, so that `gatewright --help` does not wait for torch.
_HOMES = {
    "Cell": "cells",
    "CompileError": "errors",
    "EagerWarning": "errors",
    "GatewrightError": "errors",
    "InputError": "errors",
    "GRU": "layers",
    "LSTM": "layers",
    "RNN": "layers",
    "Recurrent": "layers",
    "check": "layers.checking",
    "reproduce": "study.published",
    "score": "metrics",
    "compare": "study",
    "export": "models.export",
    "Translator": "models.translator",
    "train_translator": "training.translation",
    "LanguageModel": "models.language",
    "load": "models.loading",
    "DivergedError": "training.events",
    "train": "training.language",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gatewright' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"gatewright.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
