"""Hypothesis draws a seed and a shape; NumPy makes well-conditioned data from them."""

import numpy as np
from hypothesis import strategies as st
from scipy.stats import ortho_group

rngs = st.integers(0, 2**32 - 1).map(np.random.default_rng)
scales = st.floats(1e-3, 1e3)


@st.composite
def normal(draw, *sizes):
    """An array whose axes have lengths in the given (least, most) ranges."""
    return draw(rngs).standard_normal([draw(st.integers(*size)) for size in sizes])


def rotation(width, rng):
    return ortho_group.rvs(width, random_state=rng)


def repeated(data, weights):
    """The resample that a row of weights stands for."""
    return np.repeat(data, weights.astype(int), axis=-1)
