"""The JAX peer of the layer benchmark: `lax.scan`, jitted, with the input product hoisted."""

import jax
import jax.numpy as jnp
from jax.nn import elu, sigmoid
from jax.numpy import split, tanh


def layer_norm(a, gain, shift):
    return gain * jax.nn.standardize(a, epsilon=1e-5) + shift


def peephole(a, h, c, u, pi, pf, po):
    i, f, g, o = split(a + h @ u, 4, 1)
    c = sigmoid(f + pf * c) * c + sigmoid(i + pi * c) * tanh(g)
    return sigmoid(o + po * c) * tanh(c), c


def elstm(a, h, c, u):
    f, g, o = split(a + h @ u, 3, 1)
    c = sigmoid(f) * c + tanh(g)
    return elu(o) * tanh(c), c


def coupled(a, h, c, u):
    i, g, o = split(a + h @ u, 3, 1)
    c += sigmoid(i) * (tanh(g) - c)
    return sigmoid(o) * c, c


def gru_cho(a, h, u, ug):
    gates, g = split(a, [u.shape[1]], 1)
    r, z = split(sigmoid(gates + h @ u), 2, 1)
    return (h + z * (tanh(g + (r * h) @ ug) - h),)


def layernorm(a, h, c, u, gain_h, shift_h, gain_c, shift_c):
    i, f, g, o = split(a + layer_norm(h @ u, gain_h, shift_h), 4, 1)
    c = sigmoid(f) * c + sigmoid(i) * tanh(g)
    return sigmoid(o) * tanh(layer_norm(c, gain_c, shift_c)), c


def mogrifier(x, h, c, wx, b, u, *rounds):
    for j, (q, bias) in enumerate(zip(rounds[::2], rounds[1::2], strict=True)):
        if j % 2 == 0:
            x *= 2 * sigmoid(h @ q + bias)
        else:
            h *= 2 * sigmoid(x @ q + bias)
    i, f, g, o = split(x @ wx + b + h @ u, 4, 1)
    c = sigmoid(f) * c + sigmoid(i) * tanh(g)
    return sigmoid(o) * tanh(c), c


STEPS = {
    step.__name__.replace("_", "-"): step
    for step in (peephole, elstm, coupled, gru_cho, layernorm, mogrifier)
}


def hoist(cell, x, w):
    if cell == "mogrifier":
        return x
    product = (x.reshape(-1, x.shape[2]) @ w[0]).reshape(*x.shape[:2], -1)
    return layer_norm(product, w[1], w[2] + w[3]) if cell == "layernorm" else product + w[1]


def jobs(case, unrolls):
    """The case as a job for each unroll setting."""

    def job(unroll):
        def layer(x, outer, inner):
            def body(state, a):
                state = STEPS[case.cell](a, *state, *inner)
                return state, state[0]

            state = (jnp.zeros_like(x[0]),) * case.states
            return jax.lax.scan(body, state, hoist(case.cell, x, outer), unroll=unroll)[1]

        @jax.jit
        def work(upstream, *arguments):
            if not case.training:
                return (layer(*arguments),)
            y, backward = jax.vjp(layer, *arguments)
            return y, *backward(upstream)

        return lambda early=False: jax.block_until_ready(work(upstreams[early], *arrays))

    tensors = case.upstreams, case.x, *case.peer_weights()
    upstreams, *arrays = jax.tree.map(lambda tensor: jnp.array(tensor.detach().numpy()), tensors)
    return {f"unroll={unroll}": job(unroll) for unroll in unrolls}
