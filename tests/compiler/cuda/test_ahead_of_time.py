"""The generated Triton compiles for an H100, which takes no GPU."""

import re
from types import SimpleNamespace

import pytest
import torch
from compiler.test_operations import SCATTERED, STEPS
from reference import cell_of

import gatewright as gw
from gatewright.cells import BUILT_IN
from gatewright.compiler import backends
from gatewright.compiler.backends import BFLOAT16, FULL, TF32
from gatewright.compiler.cuda.gpu import compile_for
from gatewright.compiler.cuda.routine import Routine

H100 = {"processors": 132, "shared_bytes": 227 << 10, "cache_bytes": 50 << 20}
AMPERE_CONSUMER = {"processors": 82, "shared_bytes": 99 << 10, "cache_bytes": 6 << 20}


@pytest.fixture(scope="module", autouse=True)
def triton_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        patch.setattr(backends.Cpu, "equip", lambda *_: None)  # Only the plan is wanted.
        yield


def compiled(rnn, precision=FULL, cautious=False, chip=H100, capability=90):
    """Every function of both kernels, with its machine code."""
    plan = rnn._scanner.compile(rnn.cells[0], rnn._step(()), *rnn._example(0)).plan
    functions = []
    gpu = SimpleNamespace(device=torch.device("cpu"), load=functions.append, **chip)
    for kernel in (plan.forward, plan.backward):
        Routine(gpu, kernel, plan.constants, precision, cautious)
    kernels = {function: compile_for(function, capability) for function in functions}
    for kernel in kernels.values():
        assert f".target sm_{capability}" in kernel.asm["ptx"] and kernel.asm["cubin"]
        assert kernel.metadata.shared <= chip["shared_bytes"]
    return kernels


def test_a_team_meets_in_a_cooperative_launch_and_multiplies_on_tensor_cores():
    loops = [
        kernel
        for function, kernel in compiled(gw.Recurrent("peephole", 32, 200)).items()
        if function.cooperative
    ]
    assert len(loops) == 2
    for kernel in loops:
        assert kernel.metadata.launch_cooperative_grid
        assert all(word in kernel.asm["ptx"] for word in ("release", "acquire", "mma.sync"))
        # Every offset that is added to a pointer has 64 bits, or is a constant.
        narrow = re.findall(r"tt\.addptr %\S+, (%\S+) : .*i32>? loc", kernel.asm["ttir"])
        assert set(narrow) <= set(re.findall(r"(%\S+) = arith.constant", kernel.asm["ttir"]))


def test_the_steps_of_a_graph_compile_in_bfloat16():
    kernels = compiled(gw.Recurrent("elman", 32, 200), BFLOAT16, cautious=True)
    assert sum(".bf16.bf16" in kernel.asm["ptx"] for kernel in kernels.values()) == 2


@pytest.mark.slow
@pytest.mark.parametrize("cell", BUILT_IN)
def test_every_built_in_cell_compiles(cell):
    assert compiled(gw.Recurrent(cell, 96, 200))


@pytest.mark.slow
@pytest.mark.parametrize("units", [12, 64, 650, 1500])
@pytest.mark.parametrize("precision", [FULL, TF32, BFLOAT16, "float64"])
def test_every_size_and_precision_fits_an_h100(units, precision):
    rnn = gw.Recurrent("peephole", 8, units)
    assert compiled(rnn.double(), FULL) if precision == "float64" else compiled(rnn, precision)


@pytest.mark.slow
@pytest.mark.parametrize("units", [64, 256, 650])
def test_a_smaller_gpu_has_room_too(units):
    assert compiled(gw.Recurrent("peephole", 8, units), TF32, chip=AMPERE_CONSUMER, capability=86)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*STEPS, *SCATTERED])
def test_every_operation_compiles(name):
    rnn = gw.Recurrent(cell_of((STEPS | SCATTERED)[name]), 5, 12 if name in STEPS else 40)
    assert compiled(rnn.double() if name == "casts" else rnn)  # That step returns float64.
