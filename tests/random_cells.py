"""Random cells, written out as source so that a failure can be read, and random calls to try them on.

`check(seed)` compares one cell's kernels with the eager route in float64. A failure shows the cell.
"""

import copy
import math
import warnings
from random import Random

import torch
from torch.nn import functional as F

import gatewright as gw

# Kinks lie at odd numbers, so that rounding cannot put the two routes on different sides of one.
UNARY = [
    *("{a}.tanh()", "{a}.sigmoid()", "F.silu({a})", "F.gelu({a})", "F.softplus({a})", "F.elu({a} + 0.013)"),
    *(
        "({a} - 0.017).relu()",
        "({a} + 0.019).abs()",
        "{a}.clamp(-0.43, 0.61)",
        "{a}.sin()",
        "-{a}",
        "1 - {a}",
    ),
    *("0.7 * {a}", "{a}.tanh() ** 2", "(-{a}.square()).exp()", "({a} * {a} + 1).rsqrt()", "{a}.detach()"),
    *("{a}.clone()", "({a} > 0.11).to({a}.dtype)", "torch.ones_like({a})", "{a}.clone().mul_(0.5).add_({a})"),
]
ALONG_THE_ROW = [
    *("{a}.softmax(-1)", "{a}.log_softmax(1)", "{a} - {a}.mean(-1, keepdim=True)", "{a}.cumsum(1) / {n}"),
    *("F.layer_norm({a}, [{n}], eps=0.1)", "F.rms_norm({a}, [{n}], eps=0.1)", "F.normalize({a} + 0.23)"),
    *("{a}.flip(1)", "{a}.roll(1, 1)", "{a}.flip(1).cumsum(1).flip(1) / {n}"),
    *(
        "{a}.cos().cumprod(1)",
        "{a}[:, torch.arange({n}) * 6 % {n}]",
        "{a}.index_fill(1, torch.tensor([0]), 2)",
    ),
    "{a}.index_add(1, torch.arange({n}) // 3, {a}.tanh())",
]
REDUCTIONS = [
    *("{a}.mean(1, True)", "{a}.sum(-1)[:, None] / {n}", "{a}.amax(1, True)", "{a}.logsumexp(1, True)"),
    *("{a}.var(1, False, True)", "({a} + 0.29).norm(dim=1, keepdim=True) / {n}", "{a}[:, -1:]"),
    "{a}.cos().prod(1, True)",
]
BINARY = [
    *("{a} + {b}", "{a} - {b}", "{a} * {b}.tanh()", "{a}.sigmoid() * {b}", "{a} / (1 + {b} * {b})"),
    *("torch.where({a} > 0.07, {a}, {b})", "torch.maximum({a}, {b} + 0.031)", "{a}.lerp({b}, {a}.sigmoid())"),
    *("{a}.addcmul({a}.cos(), {b}, value=0.5)", "{a} + {b}.masked_fill({b} < -0.21, 0.5)"),
]
ON_HEADS = [
    *("{a}.softmax(-1)", "{a}.softmax(1)", "{a} - {a}.mean(1, True)", "{a} * {a}.sum(2, True).tanh()"),
    *("{a}.mT", "({a} @ {a}.mT).softmax(-1) @ {a}", "{a}.cumsum(1).tanh()"),
    *("{a}.cumsum(2).tanh()", "{a} - {a}.amax(2, True)", "{a}.roll(1, 2)", "{a}.mT.softmax(-1)"),
]
WIDTHS = [1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 65]


class _Writer:
    """Writes a step line by line. A value is a name, and `widths` has its width."""

    def __init__(self, random):
        self.random, self.pick = random, random.choice
        self.sizes = [self.pick(WIDTHS) for _ in range(random.randint(1, 3))]
        self.widths, self.shapes, self.lines = {}, {}, []

    def chance(self, share):
        return self.random.random() < share

    def let(self, text, width):
        name = f"v{len(self.widths)}"
        self.lines.append(f"{name} = {text}")
        self.widths[name] = width
        return name

    def value(self):
        """Mostly a recent one, so that little of the step is dead."""
        names = list(self.widths)
        return self.pick(names[-3:] if self.chance(0.6) else names)

    def weight(self, *shape):
        """A new weight, or a part of one that is in use."""
        for name, other in self.shapes.items():
            if len(other) == len(shape) and all(map(int.__ge__, other, shape)) and self.chance(0.4):
                starts = [
                    self.random.randint(0, whole - part) for whole, part in zip(other, shape, strict=True)
                ]
                cuts = [f"{start}:{start + size}" for start, size in zip(starts, shape, strict=True)]
                return f"self.{name}" + f"[{', '.join(cuts)}]" * (other != shape)
        name = f"w{len(self.shapes)}"
        self.shapes[name] = shape
        return self.pick(["self.{0}"] * 8 + ["self.{0}.tanh()", "(self.{0} * self.{0}.cos())"]).format(name)

    def product(self, a=None, width=None):
        a, width = a or self.value(), width or self.pick(self.sizes) * self.pick([1, 1, 2, 3])
        depth = self.widths[a]
        forms = [
            lambda: f"F.linear({a}, {self.weight(width, depth)}, {self.weight(width)})",
            lambda: f"F.linear({a}, {self.weight(width, depth)})",
            lambda: f"{a} @ {self.weight(depth, width)}",
            lambda: f"({self.weight(width, depth)} @ {a}.T).T",
            lambda: f"{a} @ {self.weight(2 * depth, width)}[::2]",
        ]
        return self.let(self.random.choices(forms, [4, 3, 3, 1, 0.5])[0](), width)

    def fitted(self, width, a=None):
        """A value, brought to a width."""
        alike = [name for name, own in self.widths.items() if own == width]
        a = a or (self.pick(alike) if alike and self.chance(0.6) else self.value())
        spare = self.widths[a] - width
        if not spare:
            return a
        if self.chance(0.4):
            return self.product(a, width)
        if spare > 0:
            start = self.random.randint(0, spare)
            return self.let(f"{a}[:, {start}:{start + width}]", width)
        if width % self.widths[a] == 0 and self.chance(0.6):
            form = self.pick(["{}.repeat(1, {})", "{}.repeat_interleave({}, 1)"])
            return self.let(form.format(a, width // self.widths[a]), width)
        if self.chance(0.3):
            return self.let(f"F.pad({a}, (1, {-spare - 1}), value={self.pick([0, 0.5])})", width)
        return self.let(f"torch.cat([{a}, {self.fitted(-spare)}], 1)", width)

    def unary(self, forms=UNARY, width=None):
        a = self.value()
        self.let(self.pick(forms).format(a=a, n=self.widths[a]), width or self.widths[a])

    def along_the_row(self):
        self.unary(ALONG_THE_ROW)

    def reduction(self):
        self.unary(REDUCTIONS, 1)

    def binary(self):
        a = self.value()
        width = self.widths[a]
        if self.chance(0.25):
            b = self.weight(*self.pick([(width,), (width,), (1, width), (1,), ()]))
        else:
            b = self.fitted(1 if self.chance(0.2) else width)
        self.let(self.pick(BINARY).format(a=a, b=b), width)

    def norm(self):
        a = self.value()
        width = self.widths[a]
        self.let(f"F.layer_norm({a}, [{width}], {self.weight(width)}, {self.weight(width)}, 0.1)", width)

    def join(self):
        parts = [self.value() for _ in range(self.random.randint(2, 3))]
        if (width := sum(map(self.widths.get, parts))) < 200:
            empty = [f"{parts[0]}[:, :0]"] * self.chance(0.1)
            self.let(f"torch.cat([{', '.join(parts + empty)}], -1)", width)

    def gates(self):
        count, width = self.random.randint(2, 4), self.pick(self.sizes)
        total = self.let(" + ".join(self.product(None, count * width) for _ in range(2)), count * width)
        form = self.pick([f"chunk({count}, 1)"] * 4 + [f"unflatten(1, (-1, {count})).unbind(2)"])
        for index in range(count):
            self.let(f"{total}.{form}[{index}]", width)

    def columns(self):
        a = self.value()
        start = self.random.randrange(self.widths[a])
        kept = range(start, self.random.randint(start + 1, self.widths[a]), self.pick([1, 1, 1, 2, 3]))
        if self.chance(0.7):
            self.let(f"{a}[:, {kept.start}:{kept.stop}:{kept.step}]", len(kept))
        else:
            b, target = self.fitted(len(kept)), self.let(f"{a}.clone()", self.widths[a])
            self.lines.append(f"{target}[:, {kept.start}:{kept.stop}:{kept.step}] = {b}")

    def heads(self):
        a = self.value()
        width = self.widths[a]
        count = self.pick([count for count in range(1, 34) if width % count == 0])
        split, size = f"{a}.unflatten(1, ({count}, -1))", width // count
        if self.chance(0.2):
            text = f"{split} @ {self.weight(size, size)}"
        elif self.chance(0.25):
            text = f"torch.einsum('bnd,nde->bne', {split}, {self.weight(count, size, size)})"
        else:
            text = self.pick(ON_HEADS).format(a=split)
        self.let(f"({text}).flatten(1)", width)

    def outer(self):
        rows, columns = self.pick([2, 3, 5, 14, 33]), self.pick([2, 4, 12, 17])
        a, b = self.fitted(rows), self.fitted(columns)
        matrix = f"({a}[:, :, None] * {b}[:, None] + {self.weight(rows, columns)}).tanh()"
        forms = [("flatten(1)", rows * columns), ("mean(1)", columns), ("mean(2)", rows)]
        forms.append((f"mT.matmul({a}[..., None])[..., 0] / {rows}", columns))
        form, width = self.pick([*forms, (f"bmm({b}[..., None])[..., 0]", rows)])
        self.let(f"{matrix}.{form}", width)

    def new_state(self, own, states):
        width = self.widths[own]
        if self.chance(0.2):  # Handed through, swapped with another, or one tensor for two states.
            return self.pick([name for name in states if self.widths[name] == width])
        a = self.fitted(width, self.value())
        form = self.pick(["{a}.tanh()", "{a}.sin()", "0.6 * {s} + 0.4 * {a}.tanh()", "{a}.sigmoid() * {s}"])
        return self.let(form.format(a=a, s=own), width)


_MOVES = {"product": 4, "unary": 4, "binary": 7, "along_the_row": 2, "reduction": 1.5, "norm": 0.5}
_MOVES |= {"join": 1.5, "gates": 1.5, "columns": 1.5, "heads": 1.5, "outer": 1}


def random_source(random, further_input=True):
    """The text of a class called `Drawn`, whose sizes are its own."""
    writer = _Writer(random)
    states = [f"s{index}" for index in range(random.randint(1, 4))]
    inputs = {"x": random.choice(WIDTHS)} | (
        {"extra": random.choice(WIDTHS)} if writer.chance(0.2) and further_input else {}
    )
    writer.widths = {name: random.choice(writer.sizes) for name in states} | inputs
    for move in random.choices(list(_MOVES), _MOVES.values(), k=random.randint(1, 14)):
        getattr(writer, move)()
    output, new = writer.value(), []
    for name in states:
        new.append(writer.new_state(name, states + new))
    separate = writer.chance(0.5)
    weights = [
        f"self.{name} = torch.nn.Parameter(torch.randn({shape}) / {max(shape[-2:], default=1)} ** 0.5, "
        f"requires_grad={writer.chance(0.85)})"
        for name, shape in writer.shapes.items()
    ]
    body = "\n        ".join
    return f"""
class Drawn(gw.Cell):
    state, output = {tuple(states)}, {"y" if separate else random.choice(states)!r}
    inputs, input_widths = {tuple(inputs)[1:]}, {inputs}
    {f"output_size = {writer.widths[output]}" * separate}

    def __init__(self, input_size, hidden_size):
        {body(["super().__init__(input_size, hidden_size)", *weights])}

    def state_sizes(self):
        return {[writer.widths[name] for name in states]}

    def forward(self, {", ".join(["x", *states, *list(inputs)[1:]])}):
        {body(writer.lines)}
        return {", ".join([output] * separate + new)},
"""


def layer_of(source, **options):
    space = {"gw": gw, "torch": torch, "F": F}
    exec(source, space)
    return gw.Recurrent(space["Drawn"], space["Drawn"].input_widths["x"], 1, **options)


def ordinary_memory(count, dtype, device="cpu"):
    return torch.empty(count, dtype=dtype, device=device)


def laid_out(values, random, allocate):
    """The same values in another layout, with NaN in the gaps. An axis of equal values may be expanded."""
    layout = random.choice(["plain", "plain", "permuted", "gaps", "offset", "unaligned", "negated"])
    core = values
    for axis, stride in enumerate(values.stride()):
        core = core.narrow(axis, 0, 1) if not stride and values.numel() else core
    axes = random.sample(range(core.dim()), core.dim()) if layout == "permuted" else range(core.dim())[::-1]
    strides, reach = [0] * core.dim(), 1
    for axis in axes:
        strides[axis] = (
            reach * random.choice([1, 2]) + random.choice([0, 0, 3]) if layout == "gaps" else reach
        )
        reach += strides[axis] * max(core.shape[axis] - 1, 0)
    offset = random.randint(1, 9) if layout == "offset" else 0
    memory = allocate(offset + reach + (layout == "unaligned"), core.dtype)
    if layout == "unaligned" and memory.is_cpu:
        raw = memory.view(torch.uint8).numpy()
        memory = torch.frombuffer(raw, dtype=core.dtype, offset=1, count=reach)
    placed = memory.fill_(math.nan).as_strided(core.shape, strides, memory.storage_offset() + offset)
    placed = torch._neg_view(placed) if layout == "negated" and core.is_floating_point() else placed
    return placed.copy_(core).expand(values.shape).detach()


def _numbers(random, *shape):
    """Numbers that float32 holds exactly; now and then the same ones along an axis."""
    generator = torch.Generator().manual_seed(random.getrandbits(32))
    distinct = [1 if random.random() < 0.08 else size for size in shape]
    return torch.randn(distinct, generator=generator).double().expand(shape)


def _results(rnn, seed, habits, place):
    """All results and gradients of one random call. `place` makes each tensor that the layer is given."""
    random, cell = Random(seed), rnn.cells[0]
    steps = random.choice([0, 1, 1, 2, 2, 3, 3, 5, 5, 8, 13])
    batch = random.choice([0, 1, 1, 2, 3, 3, 5, 6, 7, 13, 29, 70])
    leading = (batch, steps) if rnn.batch_first else (steps, batch)
    inputs = {name: place(_numbers(random, *leading, width)) for name, width in cell.input_widths.items()}
    state = [place(_numbers(random, len(rnn.cells), batch, width)) for width in cell.state_sizes()]
    if state[0].shape == state[-1].shape and random.random() < 0.2:
        state[-1] = state[0]
    leaves = [*inputs.values()] * habits["to inputs"] + state * habits["to state"]
    leaves = [leaf.requires_grad_() for leaf in leaves] + [w for w in rnn.parameters() if w.requires_grad]
    lengths = [random.randint(0, steps) for _ in range(batch)] if random.random() < 0.5 else None
    reset = place(_numbers(random, *leading) > 0.6) if habits["reset"] else None
    with torch.set_grad_enabled(habits["gradients"]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "var.*degrees of freedom")  # Torch's, on a batch of no rows.
        state = state if random.random() < 0.8 else None
        found = rnn(state=state, lengths=lengths, reset=reset, all_states=habits["all states"], **inputs)
    values = [tensor for part in found for tensor in (part if isinstance(part, tuple) else [part])]
    upstream = [(value, _numbers(random, *value.shape)) for value in values if random.random() < 0.8]
    upstream = [(value, place(gradient)) for value, gradient in upstream if value.requires_grad]
    gradients = [None] * len(leaves)
    for _ in range(
        random.choice([1, 1, 2]) if upstream and leaves and habits["gradients"] else 0
    ):  # A graph may be used twice.
        outputs, given = zip(*upstream, strict=True)
        gradients = torch.autograd.grad(outputs, leaves, given, retain_graph=True, allow_unused=True)
    values += [torch.zeros(x.shape) if g is None else g for x, g in zip(leaves, gradients, strict=True)]
    return [value.detach().cpu().double() for value in values]


def _converted(rnn, backend, place):
    rnn = copy.deepcopy(rnn)
    rnn.backend = backend
    for name, weight in list(rnn.named_parameters()):
        owner, _, name = name.rpartition(".")
        placed = torch.nn.Parameter(place(weight.detach().double()), weight.requires_grad)
        setattr(rnn.get_submodule(owner), name, placed)
    return rnn


def _largest(tensor):
    return float(tensor.abs().nan_to_num(math.inf).max()) if tensor.numel() else 0


def check(seed, calls=3, dtype=None, allocate=ordinary_memory):
    """`allocate(count, dtype)` gives the memory, and so the device, of the compiled layer's tensors."""
    random = Random(seed)
    source = random_source(random)
    torch.manual_seed(seed)
    rnn = layer_of(source, bidirectional=random.random() < 0.3, batch_first=random.random() < 0.3)
    shares = {"gradients": 0.9, "to inputs": 0.8, "to state": 0.8, "reset": 0.3, "all states": 0.2}
    habits = {name: random.random() < share for name, share in shares.items()}
    usual = random.choice([torch.float64, torch.float64, torch.float32])
    dtype = dtype or usual
    epsilon = torch.finfo(dtype).eps

    def place(values):
        core = values[tuple(slice(None if stride else 1) for stride in values.stride())]
        return laid_out(
            core.to(dtype).expand(values.shape) if values.is_floating_point() else values, random, allocate
        )

    def shaken(values):
        return values * (1 + 4 * epsilon * torch.randn_like(values)) if values.is_floating_point() else values

    compiled, eager = _converted(rnn, "compiled", place), _converted(rnn, "eager", torch.clone)
    for call in range(calls):
        story = f"seed {seed}, call {call}, {dtype}, {habits}:\n{source}"
        arguments = (f"{seed} {call}", habits)
        expected = _results(eager, *arguments, torch.clone)
        try:
            actual = _results(compiled, *arguments, place)
        except Exception as error:
            error.add_note(story)
            raise
        for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
            assert ours.shape == theirs.shape, f"result {index} of {story}"
            error, allowed = _largest(ours - theirs), 200 * epsilon * max(_largest(theirs), 1)
            if error > allowed:  # Some cells magnify rounding; the reference itself shows by how much.
                other = _results(_converted(rnn, "eager", shaken), *arguments, shaken)[index]
                allowed += 50 * _largest(other - theirs)
            assert error <= allowed < math.inf, f"result {index} is off by {error:.3g} in {story}"
