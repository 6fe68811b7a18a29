"""The torch peers of the layer benchmark: a TorchScript loop and the compiled scan, over the same steps."""

import warnings

import torch
from torch import Tensor
from torch._higher_order_ops import scan
from torch.nn.functional import elu, layer_norm


def peephole(a: Tensor, state: list[Tensor], w: list[Tensor]) -> list[Tensor]:
    h, c = state
    u, pi, pf, po = w
    i, f, g, o = torch.addmm(a, h, u).chunk(4, 1)
    c = torch.sigmoid(f + pf * c) * c + torch.sigmoid(i + pi * c) * torch.tanh(g)
    return [torch.sigmoid(o + po * c) * torch.tanh(c), c]


def elstm(a: Tensor, state: list[Tensor], w: list[Tensor]) -> list[Tensor]:
    h, c = state
    f, g, o = torch.addmm(a, h, w[0]).chunk(3, 1)
    c = torch.sigmoid(f) * c + torch.tanh(g)
    return [elu(o) * torch.tanh(c), c]


def coupled(a: Tensor, state: list[Tensor], w: list[Tensor]) -> list[Tensor]:
    h, c = state
    i, g, o = torch.addmm(a, h, w[0]).chunk(3, 1)
    c = c + torch.sigmoid(i) * (torch.tanh(g) - c)
    return [torch.sigmoid(o) * c, c]


def gru_cho(a: Tensor, state: list[Tensor], w: list[Tensor]) -> list[Tensor]:
    h = state[0]
    u, ug = w
    xr, xz, xg = a.chunk(3, 1)
    hr, hz = (h @ u).chunk(2, 1)
    g = torch.tanh(torch.addmm(xg, torch.sigmoid(xr + hr) * h, ug))
    return [h + torch.sigmoid(xz + hz) * (g - h)]


def layernorm(a: Tensor, state: list[Tensor], w: list[Tensor]) -> list[Tensor]:
    h, c = state
    u, gain_h, shift_h, gain_c, shift_c = w
    i, f, g, o = (a + layer_norm(h @ u, [a.size(1)], gain_h, shift_h)).chunk(4, 1)
    c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
    return [torch.sigmoid(o) * torch.tanh(layer_norm(c, [c.size(1)], gain_c, shift_c)), c]


def mogrifier(x: Tensor, state: list[Tensor], w: list[Tensor]) -> list[Tensor]:
    h, c = state
    wx, b, u, q1, b1, q2, b2, q3, b3, q4, b4, q5, b5 = w
    x = 2 * torch.sigmoid(torch.addmm(b1, h, q1)) * x
    h = 2 * torch.sigmoid(torch.addmm(b2, x, q2)) * h
    x = 2 * torch.sigmoid(torch.addmm(b3, h, q3)) * x
    h = 2 * torch.sigmoid(torch.addmm(b4, x, q4)) * h
    x = 2 * torch.sigmoid(torch.addmm(b5, h, q5)) * x
    i, f, g, o = torch.addmm(torch.addmm(b, x, wx), h, u).chunk(4, 1)
    c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
    return [torch.sigmoid(o) * torch.tanh(c), c]


STEPS = {
    "peephole": peephole,
    "elstm": elstm,
    "coupled": coupled,
    "gru-cho": gru_cho,
    "layernorm": layernorm,
    "mogrifier": mogrifier,
}


def hoist(cell, x, w):
    """All that does not depend on the state, for all steps at once. The Mogrifier has nothing of the kind."""
    if cell == "mogrifier":
        return x
    if cell == "layernorm":
        wx, gain, shift, bias = w
        return layer_norm(x @ wx, [wx.size(1)], gain, shift + bias)
    return torch.nn.functional.linear(x, w[0].T, w[1])


def script_loop(step):
    def loop(inputs: Tensor, state: list[Tensor], w: list[Tensor]) -> Tensor:
        outputs = []
        for a in inputs.unbind(0):
            state = step(a, state, w)
            outputs.append(state[0])
        return torch.stack(outputs)

    with warnings.catch_warnings(action="ignore"):  # torch.jit is deprecated
        return torch.jit.script(loop)


def scan_loop(step):
    def loop(inputs, state, w):
        def body(state, a):
            state = step(a, state, w)
            # Scan refuses results that alias each other or what its backward keeps.
            return [s.clone() for s in state], state[0].clone()

        return scan(body, state, inputs)[1]

    return loop


def whole_layer(case, loop):
    cell, states = case.cell, case.states

    def layer(x, outer, inner):
        return loop(hoist(cell, x, outer), [x.new_zeros(x.shape[1:]) for _ in range(states)], inner)

    return layer


def job(case, layer, contiguous):
    outer, inner = (
        [(w.contiguous() if contiguous else w).detach().requires_grad_(case.training) for w in weights]
        for weights in case.peer_weights()
    )
    return case.job(lambda x: layer(x, outer, inner), [*outer, *inner])


def script_jobs(case):
    """The case as a job for each layout of the matrices: which is faster depends on the shape."""
    layer = whole_layer(case, script_loop(STEPS[case.cell]))
    return {"(in, out) matrices": job(case, layer, True), "(out, in) matrices": job(case, layer, False)}


def scan_jobs(case):
    """The case compiled for its very shape, with the loop in C++ rather than Python."""
    torch.compiler.reset()  # or the many cases would pass the limit on recompilations
    layer = whole_layer(case, scan_loop(STEPS[case.cell]))
    compiled = torch.compile(layer, fullgraph=True, dynamic=False, options={"cpp_wrapper": True})
    return {"cpp_wrapper": job(case, compiled, True)}
