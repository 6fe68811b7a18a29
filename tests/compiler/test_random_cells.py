"""Random cells, shapes, layouts and lengths against the eager route, and between guard pages."""

import os
import platform
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from random_cells import check

HERE = Path(__file__).parent
SEEDS = st.integers(0, 2**32)
needs_mprotect = pytest.mark.skipif(os.name != "posix", reason="needs mprotect")


def run_guarded(*arguments, **variables):
    paths = os.pathsep.join([str(HERE), str(HERE.parent), os.environ.get("PYTHONPATH", "")])
    # The threads may outnumber the cores.
    environment = os.environ | {"PYTHONPATH": paths, "OMP_WAIT_POLICY": "passive"} | variables
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


def assert_no_stray_access(first, last, **variables):
    run = run_guarded(HERE / "guard_pages.py", str(first), str(last), **variables)
    assert run.returncode == 0, run.stdout[-20:] + run.stderr


@settings(max_examples=15, phases=[Phase.generate])
@given(SEEDS)
def test_random_cells_equal_the_eager_route(seed):
    check(seed)


@pytest.mark.slow
@settings(max_examples=600, phases=[Phase.generate])
@given(SEEDS)
def test_many_random_cells_equal_the_eager_route(seed):
    check(seed)


@needs_mprotect
def test_kernels_touch_no_memory_but_their_own():
    assert_no_stray_access(0, 6)


@pytest.mark.slow
@needs_mprotect
@pytest.mark.parametrize("without", ["", "avx512f", "avx,fma,f16c,vaes,vpclmul"])
def test_many_kernels_touch_no_memory_but_their_own(without):
    if without and platform.machine() != "x86_64":
        pytest.skip("switches x86 features off")
    assert_no_stray_access(100 * len(without), 100 * len(without) + 120, GATEWRIGHT_WITHOUT=without)


@pytest.mark.slow
@needs_mprotect
def test_the_guard_pages_catch_a_tape_that_is_too_short():
    program = (
        "import guard_pages as g, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "tape = g.CpuEngine.new_tape\n"
        "g.CpuEngine.new_tape = lambda self, course: self.new((len(tape(self, course)) // 8,), 'f32')\n"
        "g.guard_kernels(); [g.random_cells.check(seed) for seed in range(20)]"
    )
    assert run_guarded("-c", program).returncode in (-signal.SIGSEGV, -signal.SIGBUS)
