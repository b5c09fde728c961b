"""The measurement of the study `months`."""

import numpy as np


def norms(states):
    """Return the norm of each row's state at the last layer, of shape (rows,)."""
    return np.linalg.norm(states[:, -1], axis=-1)
