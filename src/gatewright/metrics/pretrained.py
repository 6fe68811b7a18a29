"""Loading a scoring model from the Hugging Face hub or a folder. No code of the model's own ever runs."""

import copy
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import torch

from gatewright.errors import GatewrightError
from gatewright.extras import require

Loaded = TypeVar("Loaded")


class Checkpoint:
    """The files of a model. Read them inside `load`, which turns any failure into one line."""

    def __init__(self, location: str | PathLike[str], metric: str) -> None:
        self.transformers = require("transformers", "metrics")
        path = Path(location).expanduser()
        self.is_folder = path.is_dir()
        self.location = str(path if self.is_folder else location)
        self.name = path.resolve().name if self.is_folder else self.location
        self._metric = metric
        if self.is_folder:
            if not (path / "config.json").is_file():
                raise self.refusal("the folder has no config.json, so it is not a PyTorch model")
        elif not isinstance(location, str) or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", location):
            raise self.refusal("there is no such folder")

    def refusal(self, cause: str) -> GatewrightError:
        """The error for a model that cannot be used."""
        return GatewrightError(
            f"cannot load the {self._metric} model {self.location} ({cause}): "
            f"give --{self._metric.lower()}-model a hub name that you can reach, or a model's folder"
        )

    def load(self, read: Callable[["Checkpoint"], Loaded]) -> Loaded:
        """A model that was downloaded whole is read as a folder. Offline, asking the hub takes minutes."""
        with self._opened():
            hub = require("huggingface_hub", "metrics")
            config = None if self.is_folder else hub.try_to_load_from_cache(self.location, "config.json")
            if isinstance(config, str):
                local = copy.copy(self)
                local.location, local.is_folder = str(Path(config).parent), True
                with suppress(GatewrightError), local._opened():
                    return read(local)
            return read(self)

    @contextmanager
    def _opened(self) -> Iterator[None]:
        """Hide transformers' reports on layers left out on purpose. Downloads keep their bars."""
        logging, hub = self.transformers.logging, require("huggingface_hub.utils", "metrics")
        verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity(logging.CRITICAL)
        if bars:
            logging.disable_progress_bar()
            hub.enable_progress_bars()
        try:
            yield
        except (GatewrightError, MemoryError):
            raise
        except Exception as error:  # the hub, pickle, safetensors and tokenizers share no base class
            raise self.refusal(_cause(error)) from error
        finally:
            logging.set_verbosity(verbosity)
            if bars:
                logging.enable_progress_bar()

    def model(self, kind: Any, config: Any, unused: tuple[str, ...] = (), **options: Any) -> Any:
        """The model in float32. transformers would fill in a missing weight at random; this refuses."""
        # For .bin weights, transformers would ask the hub's bot to convert them and download them again.
        os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
        model, report = kind.from_pretrained(
            self.location,
            config=config,
            dtype=torch.float32,
            trust_remote_code=False,
            weights_only=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **options,
        )
        faulty = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
        if needed := sorted(name for name in faulty if not name.startswith(unused)):
            raise self.refusal(f"{needed[0]} is missing or has the wrong shape")
        return model.eval().requires_grad_(False)

    def tokenizer(self, kind: Any, **options: Any) -> Any:
        """The tokenizer. Without its files transformers would make one that knows no word; this refuses."""
        tokenizer = kind.from_pretrained(self.location, trust_remote_code=False, **options)
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise self.refusal("its tokenizer's files are missing")
        return tokenizer

    def file(self, name: str) -> Path | None:
        """One of the model's files, if it has it."""
        if self.is_folder:
            path = Path(self.location, name)
            return path if path.is_file() else None
        hub = require("huggingface_hub", "metrics")
        try:
            return Path(hub.hf_hub_download(self.location, name))
        except hub.errors.EntryNotFoundError:
            return None

    def label(self, model: torch.nn.Module, unused: tuple[str, ...] = ()) -> str:
        """The name, and a digest of the start of each weight, which tells apart two models of one name."""
        digest = hashlib.sha256()
        for name, weight in model.named_parameters():
            if not name.startswith(unused):
                digest.update(weight.flatten()[:4096].numpy().tobytes())
        return f"{self.name}@{digest.hexdigest()[:8]}"


def _cause(error: BaseException) -> str:
    """The first line of the error at the root, which says 403 where the outer one guesses at reasons."""
    while error.__cause__ is not None:
        error = error.__cause__
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".:")[:200]
