from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("triton") else ["test_*.py"]


@pytest.fixture
def gpu(monkeypatch):
    """Triton's interpreter, in the place of a GPU."""
    from triton_interpreter import InterpretedGpu, interpret

    return interpret(monkeypatch, InterpretedGpu())


@pytest.fixture
def form(gpu, monkeypatch):
    """Chooses the loop's form whatever the size, for tests that do their own comparing."""
    from gatewright.compiler import cuda
    from gatewright.compiler.cuda import engine, tiling
    from gatewright.compiler.engine import eager_noise

    class Trusting:
        def __init__(self, program, arguments):
            pass

        def holds(self, precision):
            return True

    def choose(name):
        monkeypatch.setattr(tiling, "WIDEST_ALONE", tiling.WIDEST_ALONE if name == "alone" else 0)
        gpu.shared_bytes = 0 if name == "streamed" else 1 << 30
        gpu.cache_bytes = -2 if name == "graph" else 1 << 30
        gpu.processors = 1 if name == "graph" else 5

    monkeypatch.setattr(cuda, "Proof", Trusting)
    monkeypatch.setattr(engine.GpuEngine, "noise", lambda _, course, draws: eager_noise(course, draws))
    return choose
