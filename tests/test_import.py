"""What importing costs a program. Each check needs an interpreter that has not imported the package yet."""

import os
import subprocess
import sys

IMPORTS_EVERYTHING = """
import gc, locale, logging, multiprocessing, os, random, signal, sys, threading, warnings
import importlib
import matplotlib, numpy, torch

def settings():
    return {
        "threads": (torch.get_num_threads(), torch.get_num_interop_threads(), threading.active_count()),
        "random": (torch.get_rng_state().tolist(), random.getstate(), numpy.random.get_state()[1].tolist()),
        "tensors": (torch.get_default_dtype(), torch.get_default_device(), torch.is_grad_enabled()),
        "arithmetic": (
            torch.get_float32_matmul_precision(), torch.are_deterministic_algorithms_enabled(),
            torch.backends.mkldnn.enabled, numpy.geterr(), sys.float_info.min / 2,
        ),
        "gpu": torch.cuda.is_initialized(),
        "environment": (dict(os.environ), os.getcwd(), list(sys.path), locale.setlocale(locale.LC_ALL)),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "warnings": (list(warnings.filters), warnings.showwarning),
        "logging": (list(logging.root.handlers), logging.root.level, logging.root.manager.disable),
        "matplotlib": (dict.copy(matplotlib.rcParams), "matplotlib.pyplot" in sys.modules),
        "interpreter": (
            sys.getrecursionlimit(), sys.excepthook, sys.stdout, gc.isenabled(), list(gc.callbacks),
            gc.get_freeze_count(), multiprocessing.get_start_method(allow_none=True),
        ),
    }

before = settings()
import gatewright as gw
for name in gw.__all__:
    getattr(gw, name)
importlib.import_module("gatewright.cli.app")
print(*(name for name, value in settings().items() if value != before[name]), end="")
print(*{"triton", "distributed", "transformers", "onnx", "gensim", "pooch"} & sys.modules.keys(), end="")
"""

ASKS_FOR_HELP = """
import sys
import gatewright
assert [name for name in sys.modules if name.startswith("gatewright")] == ["gatewright"]
import typer
from gatewright.cli.app import app, run
assert run(["--version"]) == run(["--help"]) == 0
for name in typer.main.get_command(app).commands:
    assert run([name, "--help"]) == 0
assert not {"torch", "numpy", "scipy", "matplotlib", "llvmlite"} & sys.modules.keys()
"""


def python(program, **environment):
    ended = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, env=os.environ | environment
    )
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout


def test_importing_compiles_nothing_loads_no_extra_and_changes_no_global_setting(tmp_path):
    # Whatever was compiled would be printed, and kept in the cache.
    assert python(IMPORTS_EVERYTHING, GATEWRIGHT_CACHE=str(tmp_path), GATEWRIGHT_SHOW_CODE="1") == ""
    assert not list(tmp_path.iterdir())


def test_help_loads_no_heavy_library():
    printed = python(ASKS_FOR_HELP)
    assert "Usage" in printed and "--preset" in printed
