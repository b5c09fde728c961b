"""Random directions that are a fair comparison for a direction found in a model's states.

Hidden states vary far more along some directions than along others. A difference between the means
of two sets of states leans towards those directions, even if a coin chose the sets. Editing it
therefore disturbs the model more than editing an isotropic random direction does, and a rank among
isotropic directions would call every such difference significant.
"""

import numpy as np

from layerclaims.stats.arrays import Array, floats


def unit_vectors(vectors: Array) -> Array:
    """Scale each vector along the last axis to length 1. A vector of zeros stays as it is."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return floats(vectors / np.where(lengths > 0, lengths, 1))


def random_directions(states: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw unit vectors from the normal distribution that has the states' sample covariance.

    `states` has the shape (states, width), and the result has the shape (count, width). Each draw
    is a sum of the centred states with independent standard normal weights, which has that
    covariance without the matrix ever being formed. If the states are all equal, the draws are
    zero.
    """
    centred = floats(states) - floats(states).mean(axis=0)
    weights = rng.standard_normal((count, len(centred)))
    return unit_vectors(weights @ centred)
