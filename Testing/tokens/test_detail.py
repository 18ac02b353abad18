import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from OWTEngine.tokens.detail import PATCH, Detail

STEP = 0.01


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(shape=st.tuples(st.integers(2, 5), st.integers(1, 30), st.integers(1, 30)), seed=st.integers(0, 99))
def test_any_run_of_slices_comes_back_within_the_step(shape, seed):
    random = np.random.default_rng(seed)
    values = (random.uniform(-1, 1, shape) * (random.random(shape) < 0.05)).astype(np.float32)
    detail = Detail.collect(tuple(slice(3, 3 + size) for size in shape), [values[:1], values[1:]], STEP)
    for run in (slice(0, shape[0]), slice(1, 2)):
        assert np.sqrt(np.mean((detail.restore(run) - values[run]) ** 2)) < STEP / 2


def test_a_bright_point_reaches_no_further_than_its_patch():
    values = np.zeros((1, 40, 40), np.float32)
    values[0, PATCH + 1, PATCH + 2] = 1
    detail = Detail.collect((slice(0, 1), slice(0, 40), slice(0, 40)), [values], STEP)
    restored = detail.restore(slice(0, 1))
    assert len(detail.levels) == 1
    restored[0, PATCH : 2 * PATCH, PATCH : 2 * PATCH] = 0
    assert not restored.any()
