"""Every cell against its equations, written again in NumPy for one sequence, with a matrix per gate."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import exp, tanh

from gatewright.cells import BUILT_IN, resolve


def sig(a):
    return 1 / (1 + exp(-a))


ACT = {
    "identity": lambda a: a,
    "tanh": tanh,
    "sigmoid": sig,
    "relu": lambda a: a * (a > 0),
    "positive": lambda a: np.where(a >= 0, a + 0.5, sig(a)),
}


def by_gate(stacked, letters):
    return dict(zip(letters, np.split(stacked, len(letters)), strict=True))


def affine(p, letters, x, h):
    w, u, b = (by_gate(p[key], letters) for key in ("wx.weight", "wh.weight", "wx.bias"))
    return {k: w[k] @ x + u[k] @ h + b[k] for k in letters}


def part(p, prefix):
    return {key.removeprefix(prefix): value for key, value in p.items() if key.startswith(prefix)}


def norm(p, name, a, eps):
    return p[f"{name}.weight"] * (a - a.mean()) / np.sqrt(a.var() + eps) + p[f"{name}.bias"]


def project(p, h):
    return p["project.weight"] @ h if "project.weight" in p else h


def gated(a, c):
    c = sig(a["f"]) * c + sig(a["i"]) * tanh(a["g"])
    return sig(a["o"]) * tanh(c), c


def elman(p, x, h, activation="tanh", bias=True):
    return (ACT[activation](p["wx.weight"] @ x + p["wh.weight"] @ h + (p["wx.bias"] if bias else 0)),)


def lstm(p, x, h, c, proj_size=0):
    h, c = gated(affine(p, "ifgo", x, h), c)
    return project(p, h), c


def peephole(p, x, h, c, proj_size=0, clip=np.inf):
    a = affine(p, "ifgo", x, h)
    i, f = sig(a["i"] + p["pi"] * c), sig(a["f"] + p["pf"] * c)
    c = np.clip(f * c + i * tanh(a["g"]), -clip, clip)
    return project(p, sig(a["o"] + p["po"] * c) * tanh(c)), c


def gru(p, x, h):
    a = affine(p, "rzg", x, h)
    w, u, b = (by_gate(p[key], "rzg")["g"] for key in ("wx.weight", "wh.weight", "wx.bias"))
    g = tanh(w @ x + b + sig(a["r"]) * (u @ h + p["inner_bias"]))
    return ((1 - sig(a["z"])) * g + sig(a["z"]) * h,)


def gru_cho(p, x, h):
    p = p | {"wh.weight": np.vstack([p["wh.weight"], p["wg.weight"]])}
    a = affine(p, "rzg", x, h)
    g = tanh(affine(p, "rzg", x, sig(a["r"]) * h)["g"])
    return (sig(a["z"]) * g + (1 - sig(a["z"])) * h,)


def elstm(p, x, h, c, activation="elu", alpha=1, cap=np.inf, clip=np.inf):
    a = affine(p, "fgo", x, h)
    c = np.clip(sig(a["f"]) * c + tanh(a["g"]), -clip, clip)
    elu = np.where(a["o"] > 0, a["o"], alpha * np.expm1(np.minimum(a["o"], 0)))
    return np.clip(elu if activation == "elu" else ACT[activation](a["o"]), -cap, cap) * tanh(c), c


def coupled(p, x, h, c):
    a = affine(p, "igo", x, h)
    c = (1 - sig(a["i"])) * c + sig(a["i"]) * tanh(a["g"])
    return sig(a["o"]) * c, c


def cifg(p, x, h, c, peepholes=False, proj_size=0):
    a = affine(p, "fgo", x, h)
    f = sig(a["f"] + p.get("pf", 0) * c)
    c = f * c + (1 - f) * tanh(a["g"])
    return project(p, sig(a["o"] + p.get("po", 0) * c) * tanh(c)), c


def slim1(p, x, h, c):
    u = by_gate(p["wh.weight"], "ifgo")
    gates = {k: u[k] @ h + p[f"b{k}"] for k in "ifo"}
    return gated(gates | {"g": p["wx.weight"] @ x + u["g"] @ h + p["wx.bias"]}, c)


def slim2(p, x, h, c):
    return slim1(p | {"bi": 0, "bf": 0, "bo": 0}, x, h, c)


def slim3(p, x, h, c):
    return gated({k: p[f"b{k}"] for k in "ifo"} | affine(p, "g", x, h), c)


def phased(p, x, h, c, t, timestamps=None, leak=0.001, peepholes=False, open_ratio=None):
    new_h, new_c = (peephole if peepholes else lstm)(part(p, "lstm."), x, h, c)
    tau, r = abs(p["period"]), abs(p["ratio"])
    phi = np.mod((t if timestamps is None else timestamps) - p["shift"], tau) / tau
    k = np.select([phi < r / 2, phi < r], [2 * phi / r, 2 - 2 * phi / r], leak * phi)
    return k * new_h + (1 - k) * h, k * new_c + (1 - k) * c, t + 1


def hyper(p, x, h, c, hh, cc, layer_norm=True, **sizes):
    def step(q, x, h, c, row_values):
        def ln(k, a):
            return norm(q, f"norm_{k}", a, 1e-3) if layer_norm else a

        w, u, b = (by_gate(q[key], "ifgo") for key in ("wx.weight", "wh.weight", "bias"))
        a = {}
        for k in "ifgo":
            sx, sh, sb = row_values(k)
            a[k] = ln(k, sx * (w[k] @ x) + sh * (u[k] @ h) + b[k] + sb)
        c = sig(a["f"] + 1) * c + sig(a["i"]) * tanh(a["g"])
        return sig(a["o"]) * tanh(ln("c", c)), c

    def from_small(k):
        for name in ("scale_x", "scale_h", "shift"):
            z = by_gate(p[f"{name}.embed.weight"], "ifgo")[k] @ hh
            if name != "shift":
                z += by_gate(p[f"{name}.embed.bias"], "ifgo")[k]
            yield p[f"{name}.expand"]["ifgo".index(k)].T @ z

    hh, cc = step(part(p, "small."), np.r_[x, h], hh, cc, lambda k: (1, 1, 0))
    return *step(part(p, "main."), x, h, c, from_small), hh, cc


def depth_adaptive(p, x, h, c, depth=2, sharpness=1, eps=1e-5):
    for j in range(depth):
        share = sig(p["share_x.weight"] @ x + p[f"share_h.{j}.weight"] @ h + p[f"share_h.{j}.bias"])
        e = sig(sharpness * (share * len(h) - np.arange(1, len(h) + 1)))
        e[e < eps], e[e > 1 - eps] = 0, 1
        stage = p | {"wh.weight": p[f"wh.{j}.weight"], "wx.bias": p[f"wh.{j}.bias"]}
        new_h, new_c = lstm(stage, x, e * h, c)
        x, h, c = 0 * x, e * new_h + (1 - e) * h, e * new_c + (1 - e) * c
    return h, c


def depth_gated(p, x, h, c, c_below=None):
    a = affine(p, "ifgo", x, h)
    d = p["wd.weight"] @ x + p["pd"] * c + p["wd.bias"]
    extra = sig(d) * (p["wv.weight"] @ x) if c_below is None else sig(d + p["qd"] * c_below) * c_below
    c = peephole(p, x, h, c)[1] + extra
    return sig(a["o"] + p["po"] * c) * tanh(c), c


def clockwork(p, x, h, t, modules=4):
    new = h.copy()
    for j, units in enumerate(np.array_split(np.arange(len(h)), modules)):
        if t % 2**j == 0:
            new[units] = tanh(
                p["wx.weight"][units] @ x + p[f"rows.{j}"] @ h[units[0] :] + p["wx.bias"][units]
            )
    return new, (t + 1) % 2 ** (modules - 1)


def multiplicative(p, x, h, c, weight_norm=False):
    for name in ("mx", "mh", "wx", "wh") if weight_norm else ():
        v = p[f"{name}.weight"]
        p = p | {f"{name}.weight": p[f"{name}.gain"] * v / np.linalg.norm(v, axis=1)[:, None]}
    return lstm(p, x, (p["mx.weight"] @ x) * (p["mh.weight"] @ h), c)


def layernorm(p, x, h, c, eps=1e-5):
    a = norm(p, "norm_x", p["wx.weight"] @ x, eps) + norm(p, "norm_h", p["wh.weight"] @ h, eps) + p["bias"]
    a = by_gate(a, "ifgo")
    c = gated(a, c)[1]
    return sig(a["o"]) * tanh(norm(p, "norm_c", c, eps)), c


def mogrifier(p, x, h, c, rounds=5, rank=0, cap_input=False):
    for j in range(1, rounds + 1):
        q = part(p, f"rounds.{j - 1}.")
        matrix, bias = (q["1.weight"] @ q["0.weight"], q["1.bias"]) if rank else (q["weight"], q["bias"])
        x, h = (2 * sig(matrix @ h + bias) * x, h) if j % 2 else (x, 2 * sig(matrix @ x + bias) * h)
    a = affine(p, "ifgo", x, h)
    return gated(a | {"i": np.minimum(a["i"], -a["f"])} if cap_input else a, c)


def slstm(p, x, h, c, n, m, heads=4, forget_gate="sigmoid"):
    dense = [
        sum(np.kron(np.diag(np.eye(heads)[j]), p["blocks"][j, k]) for j in range(heads)) for k in range(4)
    ]
    a = affine(p | {"wh.weight": np.vstack(dense)}, "ifgo", x, h)
    # The step without a stabiliser, from the true c and n; only the result is scaled by m again.
    f = sig(a["f"]) if forget_gate == "sigmoid" else exp(a["f"])
    new_c, new_n = f * c * exp(m) + exp(a["i"]) * tanh(a["g"]), f * n * exp(m) + exp(a["i"])
    m = np.where(n == 0, a["i"], np.maximum(np.log(f) + m, a["i"]))
    return sig(a["o"]) * new_c / new_n, new_c / exp(m), new_n / exp(m), m


def mingru(p, x, h, activation="identity"):
    a = by_gate(p["wx.weight"] @ x + p["wx.bias"], "zg")
    return ((1 - sig(a["z"])) * h + sig(a["z"]) * ACT[activation](a["g"]),)


def minlstm(p, x, h, activation="identity"):
    a = by_gate(p["wx.weight"] @ x + p["wx.bias"], "ifg")
    f = sig(a["f"]) / (sig(a["f"]) + sig(a["i"]))
    return (f * h + (1 - f) * ACT[activation](a["g"]),)


def sru(p, x, c, activation="identity", highway_bias=0, rescale=True, peepholes=True):
    w = by_gate(p["wx.weight"], "frg")
    f, r = (sig(w[k] @ x + p.get(f"v{k}", 0) * c + p[f"b{k}"]) for k in "fr")
    c = f * c + (1 - f) * (w["g"] @ x)
    alpha = np.sqrt(1 + 2 * exp(highway_bias)) if rescale else 1
    return r * ACT[activation](c) + (1 - r) * (alpha * x if len(x) == len(c) else p["ws.weight"] @ x), c


def indrnn(p, x, h, bound=1):
    return (ACT["relu"](p["wx.weight"] @ x + np.clip(p["u"], -bound, bound) * h + p["wx.bias"]),)


def check(text, input_size=5, hidden_size=12, batch=3, layer=0, training=True, **inputs):
    spec = resolve(text)
    cell = spec.build(input_size, hidden_size, layer, 2).double().train(training)
    for parameter in cell.parameters():  # ones and zeros would hide a term
        parameter.detach().add_(0.3 * torch.randn_like(parameter))
    p = {key: value.numpy() for key, value in cell.state_dict().items()}
    equations = globals()[text.partition("(")[0].replace("-", "_")]
    options = spec.options if training else spec.options | {"leak": 0}
    xs = torch.randn(10, batch, input_size, dtype=torch.float64)
    state = cell.initial_state(xs[0])
    assert [s.shape for s in state] == [(batch, size) for size in cell.state_sizes()]
    for t, x in enumerate(xs):
        with torch.no_grad():
            result = cell(x, *state, **{key: value[t] for key, value in inputs.items()})
        assert isinstance(result, tuple)
        assert result[0].shape == (batch, cell.output_size)
        for row in range(batch):
            extra = {key: value[t, row].numpy() for key, value in inputs.items()}
            expected = equations(p, x[row].numpy(), *(s[row].numpy() for s in state), **extra, **options)
            for ours, theirs in zip(result, expected, strict=True):
                np.testing.assert_allclose(ours[row], theirs, rtol=1e-8, atol=1e-9)
        state = result[-len(state) :]


@pytest.mark.parametrize("name", BUILT_IN)
@settings(max_examples=4)
@given(input_size=st.integers(1, 13), hidden_size=st.sampled_from([4, 8, 12, 28]), batch=st.integers(1, 3))
def test_cell_follows_its_equations(name, input_size, hidden_size, batch):
    check(name, input_size, hidden_size, batch)


@pytest.mark.parametrize(
    "text",
    [
        "elman(activation=relu, bias=false)",
        "lstm(proj_size=7)",
        "peephole(proj_size=7, clip=0.3)",
        "elstm(alpha=0.5, cap=0.4, clip=0.6)",
        "elstm(activation=relu)",
        "elstm(activation=sigmoid)",
        "elstm(activation=tanh)",
        "cifg(peepholes=true, proj_size=7)",
        "phased(open_ratio=0.5, leak=0.1, peepholes=true)",
        "hyper(hyper_size=6, embedding_size=2, layer_norm=false)",
        "depth-adaptive(depth=3, sharpness=2, eps=0.01)",
        "clockwork(modules=5)",
        "clockwork(modules=1)",
        "multiplicative(weight_norm=true)",
        "layernorm(eps=0.1)",
        "mogrifier(rounds=4, rank=2, cap_input=true)",
        "slstm(heads=3, forget_gate=exp)",
        "mingru(activation=positive)",
        "minlstm(activation=positive)",
        "sru(activation=tanh, peepholes=false)",
        "indrnn(bound=0.2)",
    ],
)
def test_options_change_the_equations_as_stated(text):
    check(text)


@pytest.mark.parametrize("text", ["sru", "sru(rescale=false)", "sru(highway_bias=-2)"])
def test_sru_scales_its_input_when_the_sizes_match(text):
    check(text, 12, 12)


@pytest.mark.parametrize("training", [True, False])
def test_phased_follows_timestamps_and_leaks_only_in_training(training):
    check("phased(open_ratio=0.5)", training=training, timestamps=100 * torch.randn(10, 3, 1).double())


def test_depth_gated_reads_the_cell_state_below():
    check("depth-gated", layer=1, c_below=torch.randn(10, 3, 12).double())
