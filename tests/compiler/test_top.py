import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gatewright.compiler.cpu.top import top


@given(st.integers(0, 1000), st.integers(1, 3), st.integers(1, 5), st.integers(1, 70), st.integers(1, 20))
def test_the_best_sums_are_those_of_a_stable_sort(seed, groups, rows, size, count):
    random = np.random.default_rng(seed)
    logits = random.choice([-np.inf, *np.arange(9) / 4], (groups * rows, size)).astype(np.float32)
    offsets = random.choice([-np.inf, 0, 0.25, -1], (groups, rows))
    every = (logits + offsets.reshape(-1, 1)).reshape(groups, -1)
    for group, (sums, places) in enumerate(zip(*top(logits, offsets, count), strict=True)):
        order = [at for at in np.argsort(-every[group], kind="stable")[:count] if every[group, at] > -np.inf]
        lacking = count - len(order)
        assert (places - group * rows * size).tolist() == order + [0] * lacking
        assert sums.tolist() == every[group, order].tolist() + [-np.inf] * lacking
