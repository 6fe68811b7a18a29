"""Runs a layer on both routes and compares every result."""

import torch

import gatewright as gw


def as_tuple(state):
    return state if isinstance(state, tuple) else (state,)


def perturb(module, scale=0.1):
    """Some cells start with weights that hide whole terms."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(scale * torch.randn_like(parameter) / parameter.shape[-1:].numel() ** 0.5)
    return module


def results(rnn, x, state=None, **options):
    """The output, the last state, and the gradients of the input, the first state and the weights."""
    torch.manual_seed(1)
    x = x.detach().requires_grad_()
    state = state and tuple(s.detach().requires_grad_(s.is_floating_point()) for s in state)
    y, *others = rnn(x, state, **options)
    values = [y, *(tensor for other in others for tensor in as_tuple(other))]
    generator = torch.Generator().manual_seed(2)
    loss = sum(
        (value * torch.randn(value.shape, generator=generator).to(value.device)).sum() for value in values
    )
    leaves = [leaf for leaf in (x, *(state or ()), *rnn.parameters()) if leaf.requires_grad]
    return values + list(torch.autograd.grad(loss, leaves, allow_unused=True, materialize_grads=True))


def assert_near(actual, expected, tolerance):
    """Errors are relative to each tensor's largest entry."""
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        scale = max(float(theirs.detach().nan_to_num(0, 0, 0).abs().max()), 1e-3) if theirs.numel() else 1
        torch.testing.assert_close(
            ours, theirs, rtol=0, atol=tolerance * scale, equal_nan=True, check_dtype=False,
            msg=lambda text, index=index: f"result {index}: {text}",
        )  # fmt: skip


def warmed_state(rnn, x, **options):
    """A state that the cell can really be in."""
    rnn.backend = "eager"
    with torch.no_grad():
        return as_tuple(rnn(torch.randn_like(x), **options)[1])


def assert_routes_agree(rnn, x, state=None, tolerance=None, **options):
    rnn.backend = "eager"
    expected = results(rnn, x, state, **options)
    rnn.backend = "compiled"
    tolerance = tolerance or (1e-11 if x.dtype == torch.float64 else 1e-5)
    assert_near(results(rnn, x, state, **options), expected, tolerance)


def cell_of(equations, gates=2):
    """A cell of one state whose step is `equations(cell, pre-activations, h)`."""

    class Custom(gw.Cell):
        def __init__(self, input_size, hidden_size):
            super().__init__(input_size, hidden_size)
            self.wx = torch.nn.Linear(input_size, gates * hidden_size)
            self.wh = torch.nn.Linear(hidden_size, gates * hidden_size, bias=False)
            self.vector = torch.nn.Parameter(torch.rand(hidden_size) + 0.5)
            self.scalar = torch.nn.Parameter(torch.tensor(0.7))
            self.matrix = torch.nn.Parameter(torch.randn(hidden_size, hidden_size) / hidden_size**0.5)

        def forward(self, x, h):
            return (equations(self, *(self.wx(x) + self.wh(h)).chunk(gates, dim=-1), h),)

    return Custom
