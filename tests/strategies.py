"""Hypothesis draws a seed and a shape; NumPy makes well-conditioned data from them."""

import numpy as np
from hypothesis import strategies as st
from scipy.stats import ortho_group

rngs = st.integers(0, 2**32 - 1).map(np.random.default_rng)
scales = st.floats(1e-3, 1e3)


@st.composite
def normal(draw, *sizes):
    """Draw a standard normal array whose axes have lengths in these (least, most) ranges."""
    rng = draw(rngs)
    shape = [draw(st.integers(least, most)) for least, most in sizes]
    return rng.standard_normal(shape)


def rotation(width, rng):
    """Draw an orthogonal matrix of the shape (width, width)."""
    return ortho_group.rvs(width, random_state=rng)


def repeated(data, weights):
    """Write out the resample that a row of bootstrap weights stands for."""
    return np.repeat(data, weights.astype(int), axis=-1)
