import math

import mpmath
import pytest
import torch

from gatewright.compiler import Scanner

# The most error allowed, in units of the last place.
ULPS = {"exp": 2, "expm1": 4, "log": 3, "log1p": 4, "sigmoid": 3, "tanh": 3, "erf": 5, "sin": 3, "cos": 3}
EXACT = {name: getattr(mpmath, name) for name in ULPS}
SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0, 100, -100, 1e-8, -1e-8, -1, 88.5, 709.5, 1000, -1000]


def all_functions(module, inputs, state):
    return tuple(getattr(torch, name)(inputs["x"]) for name in ULPS), ()


def compiled(x):
    outputs, _ = Scanner()(torch.nn.Module(), all_functions, {"x": x[None, None]}, (), backend="compiled")
    return {name: output.flatten() for name, output in zip(ULPS, outputs, strict=True)}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_functions_are_within_a_few_ulp(dtype):
    x = torch.cat([torch.logspace(-12, 1.9, 300), torch.rand(300) * 4]).to(dtype)
    x = torch.cat([x, -x])
    for name, ours in compiled(x).items():
        for argument, value in zip(x.tolist(), ours.tolist(), strict=True):
            if not ((name == "log" and argument < 0) or (name == "log1p" and argument < -1)):
                with mpmath.workprec(100):
                    exact = EXACT[name](mpmath.mpf(argument))
                    assert abs(value - exact) <= ULPS[name] * torch.finfo(dtype).eps * abs(exact), (
                        name,
                        argument,
                    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_special_values_are_as_in_torch(dtype):
    x = torch.tensor(SPECIAL, dtype=dtype)
    for name, ours in compiled(x).items():
        tiny = 4 * torch.finfo(dtype).tiny  # Denormals are flushed.
        torch.testing.assert_close(
            ours, getattr(torch, name)(x), rtol=1e-6, atol=tiny, equal_nan=True, msg=name
        )
