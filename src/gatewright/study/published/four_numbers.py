"""The task on which Rana & Atique measured the coupled cell: four inputs, and a number to give for each."""

import numpy as np
import torch

from gatewright.cells import resolve

_INPUTS, _UNITS, _RATE, _ITERATIONS = 50, 100, 0.1, 100
_TARGETS = (-0.5, 0.2, 0.1, -0.5)


@torch.enable_grad()
def four_number_losses(name: str) -> list[float]:
    """The loss before each update of plain gradient descent, in float64. Nothing in it is random."""
    u = torch.from_numpy(np.random.RandomState(0).rand(_UNITS * (_INPUTS + _UNITS)))
    with torch.random.fork_rng(devices=[]):
        cell = resolve(name).build(_INPUTS, _UNITS).double()
    gates = len(cell.get_parameter("wx.bias")) // _UNITS
    start = 0.2 * u - 0.1
    wx, wh = start.view(_UNITS, -1).repeat(gates, 1).split([_INPUTS, _UNITS], dim=1)
    cell.load_state_dict({"wx.weight": wx, "wh.weight": wh, "wx.bias": start[:_UNITS].repeat(gates)})
    inputs, weights, losses = u[100:300].view(-1, 1, _INPUTS), list(cell.parameters()), []
    for _ in range(_ITERATIONS):
        state, loss = cell.initial_state(inputs[0]), u.new_zeros(())
        for x, target in zip(inputs, _TARGETS, strict=True):
            state = cell(x, *state)
            loss = loss + (state[0][0, 0] - target).square()
        losses.append(loss.item())
        for weight, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
            weight.detach().sub_(_RATE * gradient)
    return losses
