"""The solvers of probes, on plain arrays. tests/methods/probing compares whole probes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from layerclaims.errors import LayerclaimsError
from layerclaims.stats import probing
from layerclaims.stats.features import Features, Training

ROWS, WIDTH, LABELLINGS, PENALTY = 48, 150, 8, 1.2e-3
X = np.random.default_rng(0).standard_normal((ROWS, WIDTH))
Y = np.random.default_rng(1).integers(2, size=(ROWS, LABELLINGS, 1)).astype(float)


def logistic_scores():
    """Fit so few rows that every labelling is separable, and return the scores of those rows."""
    features = Features(X, np.arange(ROWS), [ROWS])
    training = Training(features, [0])
    fit = probing.logistic(training, probing.Targets(features, Y), np.full(LABELLINGS, PENALTY))
    return fit.scores(training, [0])[..., 0]


def test_a_logistic_fit_that_is_as_close_as_float32_allows_is_accepted():
    scores = logistic_scores()
    for labelling in range(LABELLINGS):
        reference = LogisticRegression(C=1 / PENALTY, solver="newton-cholesky", tol=1e-12)
        reference.fit(scale(X), Y[:, labelling, 0])
        assert_allclose(scores[:, labelling], reference.decision_function(scale(X)), atol=0.01)


def test_a_logistic_fit_that_is_far_from_its_minimum_is_refused(monkeypatch):
    monkeypatch.setattr(probing, "_MOST_STEPS", 3)
    with pytest.raises(LayerclaimsError, match="did not converge"):
        logistic_scores()
