"""Cells from the literature that are not built in, each in another of the styles in which people write."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from gatewright.cells import Cell


def matrix(*shape):
    return nn.Parameter(torch.randn(*shape) / math.sqrt(max(shape)))


class MGU(Cell):
    """The minimal gated unit (Zhou et al. 2016): `cat` of h and x, `Sequential`, `lerp`."""

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.gate = nn.Sequential(nn.Linear(hidden_size + input_size, hidden_size), nn.Sigmoid())
        self.candidate = nn.Sequential(nn.Linear(hidden_size + input_size, hidden_size), nn.Tanh())

    def forward(self, x, h):
        f = self.gate(torch.cat([h, x], 1))
        return (torch.lerp(h, self.candidate(torch.cat([f * h, x], 1)), f),)


class LiGRU(Cell):
    """The light GRU (Ravanelli et al. 2018), with a layer norm for its batch norm: dropout, in-place ops."""

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.w = nn.Linear(input_size, 2 * hidden_size, bias=False)
        self.u = nn.Linear(hidden_size, 2 * hidden_size, bias=False)
        self.act = nn.ReLU(inplace=True)
        self.drop = nn.Dropout(0.2)

    def forward(self, x, h):
        gates = self.u(h)
        gates += F.layer_norm(self.w(x), (2 * self.hidden_size,))
        z = gates[:, : self.hidden_size].sigmoid()
        candidate = self.drop(self.act(gates[:, self.hidden_size :].clone()))
        return (z * h + (1.0 - z) * candidate,)


class JANET(Cell):
    """An LSTM with only a forget gate (van der Westhuizen & Lasenby 2018): `@`, `split`, a constant."""

    beta = 1

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.kernel = matrix(input_size, 2 * hidden_size)
        self.recurrent_kernel = matrix(hidden_size, 2 * hidden_size)
        self.bias = nn.Parameter(torch.zeros(1, 2 * hidden_size))

    def forward(self, x, h):
        s, g = torch.split(x @ self.kernel + h @ self.recurrent_kernel + self.bias, self.hidden_size, dim=1)
        return (s.sigmoid() * h + (1 - (s - self.beta).sigmoid()) * g.tanh(),)


class RAN(Cell):
    """The recurrent additive network (Lee, Levy & Zettlemoyer 2017): `F.linear`, a separate output."""

    state = ("c",)
    output = "h"

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.w_content = matrix(hidden_size, input_size)
        self.w_x = matrix(2 * hidden_size, input_size)
        self.w_c = matrix(2 * hidden_size, hidden_size)
        self.b = nn.Parameter(torch.zeros(2 * hidden_size))

    def forward(self, x, c):
        i, f = torch.sigmoid(F.linear(x, self.w_x, self.b) + F.linear(c, self.w_c)).chunk(2, 1)
        c = torch.addcmul(f * c, i, F.linear(x, self.w_content))
        return F.softsign(c), c


class OrderedNeurons(Cell):
    """ON-LSTM (Shen et al. 2019), with chunks of one unit: `softmax`, `cumsum`, uneven splits."""

    state = ("h", "c")

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.ih = nn.Linear(input_size, 6 * hidden_size)
        self.hh = nn.Linear(hidden_size, 6 * hidden_size)

    def forward(self, x, h, c):
        n = h.size(-1)
        master_f, master_i, gates, g = (self.ih(x) + self.hh(h)).split([n, n, 3 * n, n], dim=-1)
        master_f = torch.cumsum(F.softmax(master_f, dim=-1), dim=-1)
        master_i = 1.0 - master_i.softmax(-1).cumsum(-1)
        i, f, o = gates.sigmoid().view(-1, 3, n).unbind(1)
        overlap = master_f * master_i
        c = (f * overlap + master_f - overlap) * c + (i * overlap + master_i - overlap) * torch.tanh(g)
        return o * torch.tanh(c), c


class CoRNN(Cell):
    """Coupled oscillators (Rusch & Mishra 2021): `cat` of three, Python constants."""

    state = ("y", "z")

    def __init__(self, input_size, hidden_size, dt=0.1, gamma=1.3, epsilon=2.7):
        super().__init__(input_size, hidden_size)
        self.dt, self.gamma, self.epsilon = dt, gamma, epsilon
        self.i2h = nn.Linear(input_size + 2 * hidden_size, hidden_size)

    def forward(self, x, y, z):
        z = z + self.dt * (torch.tanh(self.i2h(torch.cat((x, z, y), 1))) - self.gamma * y - self.epsilon * z)
        return y.add(z, alpha=self.dt), z


class LEM(Cell):
    """Long expressive memory (Rusch et al. 2022): a product of a new state, `narrow`, `addmm`."""

    state = ("y", "z")

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.inp2hid = nn.Linear(input_size, 4 * hidden_size)
        self.hid2hid = nn.Linear(hidden_size, 3 * hidden_size)
        self.wz = matrix(hidden_size, hidden_size)

    def forward(self, x, y, z):
        n = self.hidden_size
        a, b = self.inp2hid(x), self.hid2hid(y)
        dt_y = 0.5 * torch.sigmoid(a[..., :n] + b[..., :n])
        dt_z = 0.5 * torch.sigmoid(a.narrow(1, n, n) + b.narrow(1, n, n))
        z = (1 - dt_z) * z + dt_z * torch.tanh(a[:, 2 * n : -n] + b[:, -n:])
        y = (1 - dt_y) * y + dt_y * torch.addmm(a[:, -n:], z, self.wz.t()).tanh_()
        return y, z


class FastGRNN(Cell):
    """FastGRNN (Kusupati et al. 2018): scalar parameters, low-rank weights, piecewise-linear activations."""

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.w = matrix(input_size, hidden_size)
        self.u1, self.u2 = matrix(hidden_size, 3), matrix(3, hidden_size)
        self.bias_gate = nn.Parameter(torch.ones(1, hidden_size))
        self.bias_update = nn.Parameter(torch.zeros(1, hidden_size))
        self.zeta = nn.Parameter(torch.tensor(1.0))
        self.nu = nn.Parameter(torch.full((1, 1), -4.0))

    def forward(self, x, h):
        shared = torch.matmul(x, self.w) + torch.matmul(torch.matmul(h, self.u1), self.u2)
        z = F.hardsigmoid(shared + self.bias_gate)
        c = F.hardtanh(shared + self.bias_update)
        return (z * h + (torch.sigmoid(self.zeta) * (1.0 - z) + torch.sigmoid(self.nu)) * c,)


class SCRN(Cell):
    """The structurally constrained network (Mikolov et al. 2015): states of two widths, a buffer."""

    state = ("h", "s")

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.register_buffer("alpha", torch.linspace(0.5, 0.95, 5))
        self.b = nn.Linear(input_size, 5, bias=False)
        self.p = nn.Linear(5, hidden_size, bias=False)
        self.a = nn.Linear(input_size, hidden_size)
        self.r = nn.Linear(hidden_size, hidden_size, bias=False)

    def state_sizes(self):
        return self.hidden_size, 5

    def forward(self, x, h, s):
        s = (1 - self.alpha) * self.b(x) + self.alpha * s
        return torch.sigmoid(sum([self.p(s), self.a(x), self.r(h)])), s


class RecurrentHighway(Cell):
    """The recurrent highway network (Zilly et al. 2017): a loop over layers, a learned initial state."""

    def __init__(self, input_size, hidden_size, depth=3):
        super().__init__(input_size, hidden_size)
        self.w = nn.Linear(input_size, 2 * hidden_size, bias=False)
        self.layers = nn.ModuleList(nn.Linear(hidden_size, 2 * hidden_size) for _ in range(depth))
        self.start = matrix(1, hidden_size)

    def initial_state(self, x):
        return [self.start.expand(len(x), -1)]

    def forward(self, x, s):
        incoming = self.w(x)
        for layer in self.layers:
            both = (layer(s) + incoming).reshape(s.shape[0], 2, self.hidden_size)
            s = s + torch.sigmoid(both[:, 1] - 2) * (torch.tanh(both[:, 0]) - s)
            incoming = 0
        return (s,)


class Antisymmetric(Cell):
    """The gated antisymmetric network (Chang et al. 2019): a matrix built in `forward`, and used twice."""

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.w = matrix(hidden_size, hidden_size)
        self.vh = nn.Linear(input_size, hidden_size)
        self.vz = nn.Linear(input_size, hidden_size)

    def forward(self, x, h):
        upper = self.w.triu(1)
        a = upper - upper.T - 0.01 * torch.eye(self.hidden_size, dtype=h.dtype, device=h.device)
        return (h + 0.1 * torch.sigmoid(h.mm(a) + self.vz(x)) * torch.tanh(h.mm(a) + self.vh(x)),)


class CfC(Cell):
    """The closed-form continuous-time cell (Hasani et al. 2022): a backbone, `exp`, many activations."""

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.backbone = nn.Sequential(
            nn.Linear(input_size + hidden_size, 11), nn.SiLU(), nn.Linear(11, 9), nn.GELU()
        )
        self.heads = nn.ModuleDict({name: nn.Linear(9, hidden_size) for name in ("g", "h", "rate")})

    def forward(self, x, h):
        features = self.backbone(torch.hstack([x, h]))
        decay = torch.exp(-F.softplus(self.heads["rate"](features)))
        g = 1.7159 * torch.tanh(self.heads["g"](features) * 2 / 3)
        return (decay * g + (1 - decay) * F.mish(self.heads["h"](features)),)


class Bistable(Cell):
    """The bistable recurrent cell (Vecoven, Ernst & Drion 2021): diagonal recurrence, in-place methods."""

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.ua, self.uc, self.u = (nn.Linear(input_size, hidden_size) for _ in range(3))
        self.diagonals = nn.Parameter(torch.ones(2, hidden_size))

    def forward(self, x, h):
        a = 1 + torch.tanh(self.ua(x).add_(self.diagonals[0] * h))
        c = self.uc(x).addcmul_(h, self.diagonals[1]).sigmoid_()
        return (c * h + (torch.ones_like(c) - c) * torch.tanh(self.u(x) + a * h),)


class NAS(Cell):
    """The cell found by architecture search (Zoph & Le 2017): eight gates, indexed in a tuple."""

    state = ("m", "c")

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.wx = matrix(input_size, 8 * hidden_size)
        self.wm = matrix(hidden_size, 8 * hidden_size)

    def forward(self, x, m, c):
        a = torch.einsum("bi,io->bo", x, self.wx).tensor_split(8, dim=1)
        b = torch.einsum("bi,io->bo", m, self.wm).tensor_split(8, dim=1)
        first = torch.tanh(torch.sigmoid(a[0] + b[0]) * F.relu(a[1] + b[1]))
        second = torch.tanh(torch.sigmoid(a[2] + b[2]) + F.relu(a[3] * b[3]))
        third = torch.tanh(torch.tanh(a[4] + b[4]) * torch.sigmoid(a[5] + b[5]))
        fourth = torch.sigmoid(torch.tanh(a[6] + b[6]) + torch.sigmoid(a[7] + b[7]))
        c = torch.tanh(first + c) * second
        return torch.tanh(c * torch.tanh(third + fourth)), c


class LeakyIntegrateAndFire(Cell):
    """Spiking units with a surrogate gradient (Neftci, Mostafa & Zenke 2019): `detach`, `where`, `clamp`."""

    state = ("spike", "voltage")

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.feed = nn.Linear(input_size, hidden_size)
        self.recur = nn.Linear(hidden_size, hidden_size, bias=False)
        self.decay = nn.Parameter(torch.rand(hidden_size))

    def forward(self, x, spike, voltage):
        voltage = torch.where(spike > 0.5, torch.zeros_like(voltage), self.decay.clamp(0, 1) * voltage)
        voltage = torch.clamp(voltage + self.feed(x) + self.recur(spike), min=-1.0)
        excess = voltage - 0.3
        smooth = excess / (1 + 5 * excess.abs())
        return (excess > 0).to(x.dtype) + (smooth - smooth.detach()), voltage


class RealGatedLRU(Cell):
    """Griffin's RG-LRU (De et al. 2024): block weights by `einsum`, `sqrt`, powers, its own RMS norm."""

    output = "y"

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.heads = math.gcd(hidden_size, 6)
        width = hidden_size // self.heads
        self.embed = nn.Linear(input_size, hidden_size)
        self.recurrence_gate = matrix(self.heads, width, width)
        self.input_gate = matrix(self.heads, width, width)
        self.rate = nn.Parameter(torch.linspace(-3, -1, hidden_size))

    def forward(self, x, h):
        x = self.embed(x)
        heads = x.view(x.size(0), self.heads, -1)
        r = torch.einsum("bhi,hij->bhj", heads, self.recurrence_gate).reshape_as(x).sigmoid()
        i = torch.bmm(heads.transpose(0, 1), self.input_gate).transpose(0, 1).flatten(1).sigmoid()
        a = torch.exp(-8 * F.softplus(self.rate) * r)
        h = a * h + torch.sqrt(1 - a**2) * i * x
        return h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-3), h


class ModReLU(Cell):
    """An orthogonal network (Lezcano-Casado & Martinez-Rubio 2019): `matrix_exp` of a weight, `sign`."""

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.log_weight = matrix(hidden_size, hidden_size)
        self.input_kernel = nn.Linear(input_size, hidden_size, bias=False)
        self.b = nn.Parameter(torch.empty(hidden_size).uniform_(-0.1, 0))

    def forward(self, x, h):
        z = self.input_kernel(x) + h @ torch.linalg.matrix_exp(self.log_weight - self.log_weight.mT)
        return (torch.sign(z) * F.leaky_relu(torch.abs(z) + self.b, 0.1),)


class ZoneoutGRU(Cell):
    """Zoneout (Krueger et al. 2017) around torch's own GRUCell: `rand_like`, `self.training`."""

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.gru = nn.GRUCell(input_size, hidden_size)

    def forward(self, x, h):
        new = self.gru(x, h)
        if self.training:
            return (torch.where(torch.rand_like(h) < 0.15, h, new),)
        return (0.15 * h + 0.85 * new,)


CELLS = [
    MGU,
    LiGRU,
    JANET,
    RAN,
    OrderedNeurons,
    CoRNN,
    LEM,
    FastGRNN,
    SCRN,
    RecurrentHighway,
    Antisymmetric,
    CfC,
    Bistable,
    NAS,
    LeakyIntegrateAndFire,
    RealGatedLRU,
    ModReLU,
    ZoneoutGRU,
]
