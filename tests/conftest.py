import os
import signal
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    """Keep the tests' kernels out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        if "GATEWRIGHT_CACHE" not in os.environ:
            patch.setenv("GATEWRIGHT_CACHE", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def data():
    """The folder of public corpora."""
    if "GATEWRIGHT_DATA" not in os.environ:
        pytest.skip("set GATEWRIGHT_DATA to the folder of public corpora")
    return Path(os.environ["GATEWRIGHT_DATA"])
