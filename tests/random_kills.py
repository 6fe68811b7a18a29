"""Kills training with SIGKILL again and again. Each victim is a fork of this warm process."""

import itertools
import os
import random
import signal
import sys
import time
import traceback
from collections import Counter
from functools import partial
from pathlib import Path

import tiny_models
import tiny_translators
import torch

import gatewright as gw

SETTINGS = {"steps": 24, "validations": 4, "dropout": 0.2, "average": 0.6}
_WRITERS = ("run_folder.py", "folder.py", "tensor_file.py", "lock.py")


def on_each_line_that_saves(action):
    def trace(frame, event, argument):
        if event == "line":
            action()
        return trace if Path(frame.f_code.co_filename).name in _WRITERS else None

    sys.settrace(trace)


def killed(train, seconds=None, line=None):
    """Whether the run died: after so many seconds, or at that line of the code that saves."""
    if (child := os.fork()) == 0:
        try:
            lines = itertools.count()
            if line is not None:
                on_each_line_that_saves(lambda: next(lines) == line and os.kill(os.getpid(), signal.SIGKILL))
            train()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    if seconds is not None:
        time.sleep(seconds)
        os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def torment(train, home, kills, draw, states):
    train(home / "warm")
    began = time.monotonic()
    killed(partial(train, home / "whole"))
    seconds, lines = time.monotonic() - began, itertools.count()
    on_each_line_that_saves(lines.__next__)
    train(home / "traced")
    sys.settrace(None)
    lines, wanted = next(lines), states.total() + kills
    for attempt in itertools.count():
        folder = home / str(attempt)
        moment = {"seconds": seconds} if attempt % 2 else {"line": lines}
        while killed(
            partial(train, folder, resume=True),
            **{name: type(most)(draw.random() * most) for name, most in moment.items()},
        ):
            has_model = (folder / "weights.safetensors").exists()
            assert not has_model or gw.load(folder)
            states[
                "in a write" if any(folder.glob(".partial*")) else "a model" if has_model else "a clean start"
            ] += 1
        tiny_models.assert_same_weights(home / "whole", folder)
        assert not any(folder.glob(".partial*"))
        if states.total() >= wanted:
            return


if __name__ == "__main__":
    torch.set_num_threads(1)
    home, draw, states = Path(sys.argv[1]), random.Random(0), Counter()
    torment(partial(tiny_models.train, **SETTINGS), home / "language", 50, draw, states)
    torment(
        partial(tiny_translators.train, **SETTINGS | {"steps": 8, "valid_pairs": 2}),
        home / "translator",
        8,
        draw,
        states,
    )
    print(dict(states))
    assert len(states) == 3
