"""One case of the layer benchmark: a layer, a shape and a mode, and the tensors that contenders share."""

import torch

import gatewright as gw
from gatewright.cells import Cell

# What is timed against torch's own layers, and against which.
AGAINST_TORCH = {"lstm": torch.nn.LSTM, "gw.LSTM": torch.nn.LSTM, "gw.GRU": torch.nn.GRU}
# Results are compared over this many steps: the layer-norm cell is chaotic, and its rounding errors grow.
EARLY = 10


class Case:
    """A job returns the output and, in training, the gradients; with `early`, of the first steps only."""

    def __init__(self, cell, shape, training, backend):
        torch.manual_seed(0)
        self.cell, self.training, units = cell, training, shape[2]
        self.x = torch.randn(shape, requires_grad=training)
        self.upstreams = {early: torch.randn(shape) for early in (False, True)}
        self.upstreams[True][EARLY:] = 0
        make = {"gw.LSTM": gw.LSTM, "gw.GRU": gw.GRU}.get(cell)
        self.layer = make(units, units) if make else gw.Recurrent(cell, units, units)
        self.layer.backend = backend
        self.layer.train(training)
        self.states = 1 if cell == "gru-cho" else 2

    @property
    def flop(self):
        """In the matrix products alone. The backward has two for each one of the forward."""
        weights = sum(p.numel() for p in self.layer.parameters() if p.dim() == 2)
        return 2 * weights * self.x.shape[0] * self.x.shape[1] * (3 if self.training else 1)

    def job(self, forward, weights):
        def train(early=False):
            y = forward(self.x)
            return y, *torch.autograd.grad(y, [self.x, *weights], self.upstreams[early])

        @torch.inference_mode()
        def infer(early=False):
            return (forward(self.x),)

        return train if self.training else infer

    def module_job(self, module):
        return self.job(lambda x: module(x)[0], list(module.parameters()))

    def torch_layer(self):
        """Torch's own layer, with our weights."""
        theirs = AGAINST_TORCH[self.cell](self.x.shape[2], self.x.shape[2]).train(self.training)
        weights = self.layer.state_dict()
        if self.cell == "lstm":
            w = self._cell_weights()
            values = w["wx.weight"], w["wh.weight"], w["wx.bias"], torch.zeros_like(w["wx.bias"])
            weights = dict(zip(theirs.state_dict(), values, strict=True))
        theirs.load_state_dict(weights)
        return theirs

    def peer_weights(self):
        """Our weights as the peers' steps take them: those used before the loop, and those used in it."""
        wx = ["wx.weight", "wx.bias"]
        rounds = [f"rounds.{j}.{kind}" for j in range(5) for kind in ("weight", "bias")]
        names = {
            "peephole": (wx, ["wh.weight", "pi", "pf", "po"]),
            "elstm": (wx, ["wh.weight"]),
            "coupled": (wx, ["wh.weight"]),
            "gru-cho": (wx, ["wh.weight", "wg.weight"]),
            "layernorm": (
                ["wx.weight", "norm_x.weight", "norm_x.bias", "bias"],
                ["wh.weight", "norm_h.weight", "norm_h.bias", "norm_c.weight", "norm_c.bias"],
            ),
            "mogrifier": ([], [*wx, "wh.weight", *rounds]),
        }[self.cell]
        weights = self._cell_weights()
        return [[weights[name].t() for name in group] for group in names]

    def _cell_weights(self):
        return next(module for module in self.layer.modules() if isinstance(module, Cell)).state_dict()
