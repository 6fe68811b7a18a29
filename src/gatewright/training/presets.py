"""Published recipes, as values of the settings."""

from typing import Any

# Zaremba, Sutskever & Vinyals 2014, with the schedules of TensorFlow's tutorial.
_ZAREMBA = {
    "tokens": "whitespace",
    "layers": 2,
    "embedding_scale": 1.0,
    "embedding_rate": 1.0,
    "tied": False,
    "locked_dropout": False,
    "batch": 20,
    "shuffle": False,
    "softmax_samples": 0,
    "sum_steps": True,
    "optimizer": "sgd",
    "lr": 1.0,
    "weight_decay": 0.0,
    "schedule": "epoch",
    "warmup": 0.0,
    "average": 0.0,
    "valid_tokens": 0,
}
_COLUMNS = (
    "hidden",
    "embedding",
    "unroll",
    "init_range",
    "clip",
    "decay_after",
    "epochs",
    "decay",
    "dropout",
)
_SIZES = {
    "ptb-small": (200, 200, 20, 0.1, 5.0, 4, 13, 0.5, 0.0),
    "ptb-medium": (650, 650, 35, 0.05, 5.0, 6, 39, 0.8, 0.5),
    "ptb-large": (1500, 1500, 35, 0.04, 10.0, 14, 55, 1 / 1.15, 0.65),
}

PRESETS: dict[str, dict[str, Any]] = {
    name: _ZAREMBA | dict(zip(_COLUMNS, values, strict=True)) for name, values in _SIZES.items()
}
