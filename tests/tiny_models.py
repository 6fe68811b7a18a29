"""Small texts and runs that the tests of models, training and commands share."""

import random

import torch
from safetensors.torch import load_file

import gatewright as gw
from gatewright.training.events import Stepped

TINY = {"hidden": 16, "embedding": 16, "batch": 4, "unroll": 8, "validations": 2, "sample_length": 0}

CELL_FILE = """
import pathlib

import torch
import gatewright as gw

pathlib.Path(__file__).with_suffix(".ran").touch()


class Mine(gw.Cell):
    def __init__(self, input_size, hidden_size, gain=1.0):
        super().__init__(input_size, hidden_size)
        self.gain = gain
        self.wx = torch.nn.Linear(input_size, hidden_size)
        self.wh = torch.nn.Linear(hidden_size, hidden_size, bias=False)

    def forward(self, x, h):
        return (torch.tanh(self.gain * (self.wx(x) + self.wh(h))),)
"""


def story(lines=120, seed=0):
    """Sentences from a small grammar."""
    pick = random.Random(seed).choice
    animals, verbs = ["cat", "dog", "fox", "hen", "owl"], ["sees", "bites", "follows", "likes"]
    return "".join(f"the {pick(animals)} {pick(verbs)} a {pick(animals)}\n" for _ in range(lines))


def train(out, text=None, **settings):
    """A few steps of a tiny model, on `story()` unless other text is given."""
    budget = {} if settings.keys() & {"minutes", "epochs"} else {"steps": 20}
    return gw.train([story()] if text is None else text, out, **TINY | budget | settings)


def stop_at(step):
    """A callback that presses Ctrl-C."""

    def callback(event):
        if isinstance(event, Stepped) and event.step == step:
            raise KeyboardInterrupt

    return callback


def assert_same_weights(first, second):
    """The two folders' weights agree to the bit."""
    weights = (load_file(folder / "weights.safetensors") for folder in (first, second))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
