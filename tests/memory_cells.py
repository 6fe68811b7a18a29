"""Cells with matrices, stacks, windows and indices in their state, as their users would write them."""

import math

import torch
import torch.nn.functional as F
from literature import matrix
from torch import nn

from gatewright.cells import Cell


class MatrixMemory(Cell):
    """Abstract: a square matrix for each head, and an output that is no state."""

    state, output = ("memory",), "y"

    def __init__(self, input_size, hidden_size, heads=2):
        super().__init__(input_size, hidden_size)
        self.heads, self.size = heads, hidden_size // heads
        self.qkv = nn.Linear(input_size, 3 * hidden_size)
        self.gates = nn.Linear(input_size, 2 * heads)

    def state_sizes(self):
        return [self.hidden_size * self.size, self.hidden_size, self.heads][: len(self.state)]

    def split(self, x, memory):
        q, k, v = self.qkv(x).view(-1, 3, self.heads, self.size).unbind(1)
        return q, k / math.sqrt(self.size), v, memory.view(-1, self.heads, self.size, self.size)


class MatrixLSTM(MatrixMemory):
    """The mLSTM of xLSTM (Beck et al. 2024), with its stabiliser."""

    state = ("memory", "n", "m")

    def forward(self, x, memory, n, m):
        q, k, v, c = self.split(x, memory)
        i, f = self.gates(x).chunk(2, -1)
        new_m = torch.maximum(F.logsigmoid(f) + m, i)
        i, f = (i - new_m).exp()[..., None], (F.logsigmoid(f) + m - new_m).exp()[..., None]
        c = f[..., None] * c + i[..., None] * (v.unsqueeze(-1) @ k.unsqueeze(-2))
        n = f * n.view_as(k) + i * k
        y = (c @ q.unsqueeze(-1)).squeeze(-1) / (n * q).sum(-1, keepdim=True).abs().clamp(min=1)
        return y.flatten(1), c.flatten(1), n.flatten(1), new_m


class GatedDeltaNet(MatrixMemory):
    """The gated delta rule (Yang et al. 2024), in `einsum`."""

    def forward(self, x, memory):
        q, k, v, s = self.split(x, memory)
        decay, rate = self.gates(x).sigmoid().unsqueeze(-1).chunk(2, 1)
        k, s = F.normalize(k, dim=-1), decay.unsqueeze(-1) * s
        s = s + torch.einsum("bhk,bhv->bhkv", k, rate * (v - torch.einsum("bhkv,bhk->bhv", s, k)))
        return torch.einsum("bhk,bhkv->bhv", q, s).flatten(1), s.flatten(1)


class Finch(MatrixMemory):
    """The time mixing of RWKV-6 (Peng et al. 2024): a decay for each channel, and a token shift."""

    state = ("memory", "last")

    def __init__(self, input_size, hidden_size, heads=2):
        super().__init__(input_size, hidden_size, heads)
        self.mix, self.bonus = nn.Parameter(torch.rand(input_size)), matrix(heads, self.size, 1)
        self.decay, self.norm = nn.Linear(input_size, hidden_size), nn.GroupNorm(heads, hidden_size, 0.01)

    def state_sizes(self):
        return [self.hidden_size * self.size, self.input_size]

    def forward(self, x, memory, last):
        mixed = torch.lerp(x, last, self.mix)
        r, k, v, s = self.split(mixed, memory)
        kv = k[..., :, None] * v[..., None, :]
        y = r.unsqueeze(2) @ (s + self.bonus * kv)
        s = torch.exp(-self.decay(mixed).exp()).view(-1, self.heads, self.size, 1) * s + kv
        return self.norm(y.flatten(1)), s.flatten(1), x


class Mamba(Cell):
    """A step of Mamba (Gu and Dao 2023): a rolled window for the convolution, and a selective state."""

    state, output = ("window", "s"), "y"

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.expand, self.select = nn.Linear(input_size, 2 * hidden_size), nn.Linear(hidden_size, 36)
        self.conv, self.dt = (
            nn.Conv1d(hidden_size, hidden_size, 4, groups=hidden_size),
            nn.Linear(4, hidden_size),
        )
        self.log_a = nn.Parameter(torch.arange(1.0, 17).log().repeat(hidden_size, 1))

    def state_sizes(self):
        return [4 * self.hidden_size, 16 * self.hidden_size]

    def forward(self, x, window, s):
        x, z = self.expand(x).chunk(2, -1)
        window = torch.roll(window.view(len(x), -1, 4), -1, -1)
        window[:, :, -1] = x
        x = F.silu((window * self.conv.weight[:, 0]).sum(-1) + self.conv.bias)
        dt, b, c = self.select(x).split([4, 16, 16], -1)
        dt = F.softplus(self.dt(dt))
        decay = torch.einsum("bd,dn->bdn", dt, -self.log_a.exp()).exp()
        s = s.view_as(decay) * decay + x[..., None] * torch.einsum("bd,bn->bdn", dt, b)
        return (torch.einsum("bdn,bn->bd", s, c) + x) * F.silu(z), window.flatten(1), s.flatten(1)


class Plastic(Cell):
    """Differentiable plasticity (Miconi et al. 2018): a Hebbian trace for each synapse."""

    state = ("h", "trace")

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.wx, self.rate = nn.Linear(input_size, hidden_size), nn.Parameter(torch.tensor(0.1))
        self.w, self.alpha = matrix(hidden_size, hidden_size), matrix(hidden_size, hidden_size)

    def state_sizes(self):
        return [self.hidden_size, self.hidden_size**2]

    def forward(self, x, h, trace):
        trace = trace.view(-1, *self.w.shape)
        new = torch.tanh(self.wx(x) + h.unsqueeze(1).bmm(self.w + self.alpha * trace).squeeze(1))
        trace = (1 - self.rate) * trace + self.rate * torch.bmm(h.unsqueeze(2), new.unsqueeze(1))
        return new, trace.flatten(1)


class FastWeights(Cell):
    """Fast weights (Ba et al. 2016), with two inner steps; the matrix is used transposed."""

    state = ("h", "fast")

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.slow, self.norm = nn.Linear(input_size + hidden_size, hidden_size), nn.LayerNorm(hidden_size)

    def state_sizes(self):
        return [self.hidden_size, self.hidden_size**2]

    def forward(self, x, h, fast):
        fast = 0.9 * fast.unflatten(1, (self.hidden_size, -1)) + 0.05 * h[:, :, None] * h[:, None]
        boundary = self.slow(torch.cat([x, h], 1))
        h = boundary.tanh()
        for _ in range(2):
            h = self.norm(boundary + (fast.mT @ h[..., None])[..., 0]).tanh()
        return h, fast.flatten(1)


class LiquidTimeConstant(Cell):
    """LTC (Hasani et al. 2021): a sigmoid for each synapse, and three steps of its solver."""

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.wx, self.leak = nn.Linear(input_size, hidden_size), nn.Parameter(torch.zeros(hidden_size))
        self.w, self.mu, self.sigma, self.reversal = (matrix(hidden_size, hidden_size) for _ in range(4))

    def forward(self, x, h):
        drive = self.wx(x)
        for _ in range(3):
            active = F.softplus(self.w) * torch.sigmoid(self.sigma * (h.unsqueeze(-1) - self.mu))
            h = (3 * h + drive + (active * self.reversal).sum(1)) / (3 + self.leak.exp() + active.sum(1))
        return (h,)


class TuringMachine(Cell):
    """One head of a neural Turing machine (Graves et al. 2014), with a DNC's `cumprod` allocation."""

    state = ("h", "memory", "focus")

    def __init__(self, input_size, hidden_size, slots=70):
        super().__init__(input_size, hidden_size)
        self.controller, self.head = nn.GRUCell(input_size + 10, hidden_size), nn.Linear(hidden_size, 35)
        self.slots = slots

    def state_sizes(self):
        return [self.hidden_size, self.slots * 10, self.slots]

    def forward(self, x, h, memory, focus):
        memory = memory.view(-1, self.slots, 10)
        h = self.controller(torch.cat([x, (focus[:, None] @ memory)[:, 0]], 1), h)
        key, erase, add, shift, sharpness, gate = self.head(h).split([10, 10, 10, 3, 1, 1], 1)
        content = (F.softplus(sharpness) * F.cosine_similarity(memory + 0.01, key[:, None], -1)).softmax(1)
        free = (1 - focus) * torch.cumprod(F.pad(focus[:, :-1], (1, 0), value=1.0), 1)
        focus = F.pad(torch.lerp(content, free, gate.sigmoid())[:, None], (1, 1), mode="circular")[:, 0]
        focus = (focus.unfold(1, 3, 1) * shift.softmax(1)[:, None]).sum(-1)
        memory = memory * (1 - focus[..., None] * erase.sigmoid()[:, None]) + focus[..., None] * add[:, None]
        return h, memory.flatten(1), focus


class StackRNN(Cell):
    """A stack-augmented network (Joulin and Mikolov 2015)."""

    state = ("h", "stack")

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.update, self.act = (
            nn.Linear(input_size + hidden_size + 8, hidden_size),
            nn.Linear(hidden_size, 11),
        )

    def state_sizes(self):
        return [self.hidden_size, 100 * 8]

    def forward(self, x, h, stack):
        stack = stack.view(-1, 100, 8)
        h = self.update(torch.cat([x, h, stack[:, 0]], 1)).tanh()
        action, value = self.act(h).split([3, 8], 1)
        pushed, popped = torch.cat([value[:, None], stack[:, :-1]], 1), F.pad(stack[:, 1:], (0, 0, 0, 1))
        choices = torch.stack([pushed, popped, stack], -1)
        return h, (choices * action.softmax(1)[:, None, None]).sum(-1).flatten(1)


class RelationalMemory(Cell):
    """A relational memory core (Santoro et al. 2018), on torch's own attention."""

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        size = hidden_size // 4
        self.wx, self.qkv = nn.Linear(input_size, size), nn.Linear(size, 3 * size)
        self.position, self.norm = matrix(4, size), nn.LayerNorm(size, 0.01)

    def forward(self, x, h):
        slots = h.view(len(h), 4, -1) + self.position
        q, k, v = self.qkv(torch.cat([slots, self.wx(x)[:, None]], 1))[:, None].chunk(3, -1)
        return (self.norm(slots + F.scaled_dot_product_attention(q[:, :, :4], k, v)[:, 0]).flatten(1),)


class Legendre(Cell):
    """A Legendre memory unit (Voelker et al. 2019) with a memory for each hidden unit."""

    state = ("h", "m")

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.encode, self.decode = nn.Linear(input_size + hidden_size, hidden_size), matrix(hidden_size, 6)
        i, j = torch.arange(6.0)[:, None], torch.arange(6.0)
        self.register_buffer(
            "a", torch.matrix_exp((2 * i + 1) * torch.where(i < j, -1, (-1) ** (i - j + 1)) / 20)
        )
        self.register_buffer("b", (2 * j + 1) * (-1) ** j / 20)

    def state_sizes(self):
        return [self.hidden_size, 6 * self.hidden_size]

    def forward(self, x, h, m):
        m = F.linear(m.view(len(m), -1, 6), self.a) + self.encode(torch.cat([x, h], 1))[..., None] * self.b
        return (m * self.decode).sum(-1).tanh(), m.flatten(1)


class Givens(Cell):
    """An orthogonal network of rotations and fixed permutations, after EUNN (Jing et al. 2017)."""

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.wx, self.angles = nn.Linear(input_size, hidden_size), matrix(3, hidden_size // 2)
        self.register_buffer("orders", torch.stack([torch.randperm(hidden_size) for _ in range(3)]))

    def forward(self, x, h):
        for angle, order in zip(self.angles, self.orders, strict=True):
            a, b = h[:, order].chunk(2, 1)
            h = torch.cat([a * angle.cos() - b * angle.sin(), a * angle.sin() + b * angle.cos()], 1)
        return (F.leaky_relu(h + self.wx(x)),)


class SparseReservoir(Cell):
    """An echo state network on a list of edges, some of whose units are masked off from the input."""

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.wx, self.strength = nn.Linear(input_size, hidden_size), matrix(3 * hidden_size)
        self.register_buffer("edges", torch.randint(hidden_size, (2, 3 * hidden_size)))
        self.register_buffer("deaf", torch.arange(hidden_size) % 3 == 0)

    def forward(self, x, h):
        drive = self.wx(x)
        drive[:, self.deaf] = 0
        return (drive.index_add(1, self.edges[1], h.index_select(1, self.edges[0]) * self.strength).tanh(),)


class FrozenNormLSTM(Cell):
    """Recurrent batch normalisation (Cooijmans et al. 2017), with its statistics fixed."""

    state = ("h", "c")

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.wx, self.wh = nn.Linear(input_size, 4 * hidden_size), nn.Linear(hidden_size, 4 * hidden_size)
        self.norms = nn.ModuleList(nn.BatchNorm1d(n * hidden_size).eval() for n in (4, 4, 1))
        for norm in self.norms:
            norm.running_mean.normal_()
            norm.running_var.uniform_(0.5, 2)

    def forward(self, x, h, c):
        i, f, g, o = (self.norms[0](self.wx(x)) + self.norms[1](self.wh(h))).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * self.norms[2](c).tanh(), c


class ConvGRU(Cell):
    """A convolutional GRU (Ballas et al. 2016) on a map of 2 by 2."""

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.wx, channels = nn.Linear(input_size, hidden_size), hidden_size // 4
        self.gates = nn.Conv2d(2 * channels, 2 * channels, 3, padding=1)
        self.candidate = nn.Conv2d(2 * channels, channels, 3, padding="same")

    def forward(self, x, h):
        x, h = (t.view(len(t), -1, 2, 2) for t in (self.wx(x), h))
        z, r = self.gates(torch.cat([x, h], 1)).sigmoid().chunk(2, 1)
        return (torch.lerp(h, self.candidate(torch.cat([x, r * h], 1)).tanh(), z).flatten(1),)


class TensorRNN(Cell):
    """A second-order network (Giles et al. 1990), as `nn.Bilinear`."""

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.wx, self.tensor = nn.Linear(input_size, 6), nn.Bilinear(6, hidden_size, hidden_size)

    def forward(self, x, h):
        return (self.tensor(self.wx(x), h).tanh(),)


class Kuramoto(Cell):
    """Coupled phase oscillators, with a product of gates and a wrapped phase."""

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.wx, self.coupling = nn.Linear(input_size, 3 * hidden_size), matrix(hidden_size, hidden_size)

    def forward(self, x, h):
        drive = self.wx(x).sigmoid().view(len(x), 3, -1).prod(1)
        h = h + drive + 0.1 * (self.coupling * (h[:, None] - h[:, :, None]).sin()).sum(-1)
        return (torch.atan2(h.sin(), h.cos()),)


CELLS = [
    *(MatrixLSTM, GatedDeltaNet, Finch, Mamba, Plastic, FastWeights, LiquidTimeConstant, TuringMachine),
    *(
        StackRNN,
        RelationalMemory,
        Legendre,
        Givens,
        SparseReservoir,
        FrozenNormLSTM,
        ConvGRU,
        TensorRNN,
        Kuramoto,
    ),
]
