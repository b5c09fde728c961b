"""Does the fall in variability survive 32 new carriers, and does it need training?

Criteria, layers and models are in preregistration/scalar-carriers.toml.
"""

import numpy as np
import pytest
from layerclaims.studies.magnitudes import control_figures, controls

EXHIBITS = [control_figures.carriers]


@pytest.mark.claim("falls-across-carriers", "sub-scalar-across-carriers")
def test_exponent(claim, model, layer):
    claim.check(controls.over_carriers(model, "primary")[layer])


@pytest.mark.claim("random-weights")
def test_against_untrained_weights(claim, model):
    null = claim.study.model(claim.settings["null"])
    trained, untrained = (controls.mean_over_carriers(each) for each in (model, null))
    claim.check(trained.derive(np.subtract, untrained))


@pytest.mark.claim("carrier-choices")
def test_other_choices(claim, model):
    claim.check(controls.mean_over_carriers(model, **claim.settings))
