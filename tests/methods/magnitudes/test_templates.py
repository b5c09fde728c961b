"""Templates are filled with their values, and the statistics of magnitudes are sound."""

import numpy as np
import pytest
from scipy import stats
from support import Project

from layerclaims import LayerclaimsError, magnitudes, open_study


def test_a_value_is_written_in_digits(tmp_path):
    project = Project(tmp_path)
    project.edit("[1, 2, 5, 10, 20, 50, 100]", "[0.00001, 0.3, 20, 1e15]")
    one_per_value = project.study.kind.stimuli()[::3]  # There are three templates.
    written = [stimulus.text[slice(*stimulus.span)] for stimulus in one_per_value]
    assert written == ["0.00001", "0.3", "20", "1000000000000000"]


def test_a_second_placeholder_is_named_and_latex_is_not_one(tmp_path):
    project = Project(tmp_path)
    project.edit("there are {N}", r"{N} is in \\mathbb{R}")
    assert project.study.kind.stimuli()[1].text == r"1 is in \mathbb{R}"
    project.edit("{N} was the value", "{N} plus {M}")
    with pytest.raises(LayerclaimsError, match=r"holds \{M\}, which nothing fills in"):
        open_study("tiny", tmp_path)


def test_tests_over_correlated_layers_hold_their_level(tmp_path):
    """No model's spread depends on the value, and each layer is nearly the one before."""
    project = Project(tmp_path)
    rng = np.random.default_rng(0)
    pvalues = []
    project.edit("[1, 2, 5, 10, 20, 50, 100]", str([*range(1, 13)]))
    project.edit("resamples = 50", "resamples = 99")
    project.extend('[layers]\nprimary = "all"\n[models.a]\nbaseline = "b"')
    for _ in range(20):
        for name in "ba":
            steps = rng.standard_normal((12, 3, 12, 6))
            steps[:, :, 0] *= 4
            model = project.add(name, steps.cumsum(axis=2))
        tests = magnitudes.depth_correlation, magnitudes.axis_contrast, magnitudes.baseline_contrast
        pvalues.append([test(model).pvalue for test in tests])
    false_alarms = np.less(pvalues, 0.05).sum(axis=0)
    assert (false_alarms <= stats.binom.ppf(0.995, 20, 0.05)).all()


def test_a_template_is_left_out_by_its_number_from_one(tmp_path):
    states = np.random.default_rng(0).standard_normal((7, 3, 3, 6))
    model = Project(tmp_path).add("a", states)
    # Two templates remain, and each lies half their distance from their mean.
    half_distances = np.linalg.norm(states[:, 0] - states[:, 1], axis=-1).T / 2
    spreads = magnitudes.dispersion(model, without_carrier=3)
    np.testing.assert_allclose(spreads, half_distances, rtol=1e-2)
    for number in (0, -1, 4):
        with pytest.raises(LayerclaimsError, match="numbered from 1 to 3"):
            magnitudes.dispersion(model, without_carrier=number)
