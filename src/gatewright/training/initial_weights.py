"""A language model's weights before the first step."""

import numpy as np
import torch
from torch import nn

from gatewright.cells import CellSpec
from gatewright.models.network import Architecture, LanguageNetwork
from gatewright.training.memory import new_weights
from gatewright.training.randomness import Purpose, seeded
from gatewright.training.settings import Settings

Vectors = tuple[np.ndarray, np.ndarray]
"""A row for each token, and whether that row is known."""


@torch.no_grad()
def new_network(
    architecture: Architecture,
    cell: CellSpec,
    settings: Settings,
    counts: np.ndarray,
    vectors: Vectors | None = None,
) -> LanguageNetwork:
    """Without `init_range`, the cell keeps its own start and the output predicts the tokens' frequencies."""
    with seeded(settings.seed, Purpose.WEIGHTS):
        with new_weights():
            network = LanguageNetwork(architecture, cell)
        if settings.init_range is None:
            network.bias.copy_(torch.tensor((counts + 0.5) / (counts + 0.5).sum()).log())
        else:
            for weight in network.parameters(recurse=False):
                weight.uniform_(-settings.init_range, settings.init_range)
            redraw_linear_maps(network, LanguageNetwork(architecture, cell), settings.init_range)
    if vectors is not None and network.embedding is not None:
        rows, known = map(torch.tensor, vectors)
        network.embedding.mul_(rows[known].square().mean().sqrt() / network.embedding.square().mean().sqrt())
        network.embedding[known] = rows[known]
    return network


@torch.no_grad()
def redraw_linear_maps(network: nn.Module, twin: nn.Module, bound: float) -> None:
    """Draw the weights and biases of every `nn.Linear` uniformly.

    An entry that is the same in `twin`, a second build of the network, was set on purpose, as a forget bias
    is, and stays. So do a cell's other parameters, such as gains and periods.
    """
    for module, other in zip(network.modules(), twin.modules(), strict=True):
        if isinstance(module, nn.Linear):
            for weight, again in zip(module.parameters(), other.parameters(), strict=True):
                weight.copy_(weight.where(weight == again, torch.empty_like(weight).uniform_(-bound, bound)))
