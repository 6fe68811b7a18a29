"""Libraries that only one feature needs."""

from importlib import import_module
from types import ModuleType

from gatewright.errors import GatewrightError


def require(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say how to install the extra that brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise GatewrightError(
            f"this needs {error.name or module}, which is not installed: "
            f'run pip install ".[{extra}]" in your clone of Gatewright'
        ) from error
