"""Does the fall in variability survive 32 new carriers, and does it need training?

Criteria, layers and models are in preregistration/scalar-carriers.toml.
"""

import pytest

from layerclaims.replications import cacioli

EXHIBITS = [cacioli.carriers]


@pytest.mark.claim("falls-across-carriers")
def test_variability_falls_with_magnitude(claim, model, layer):
    claim.check(cacioli.over_carriers(model, "primary")[layer])


@pytest.mark.claim("sub-scalar-across-carriers")
def test_variability_grows_more_slowly_than_magnitude(claim, model, layer):
    claim.check(cacioli.over_carriers(model, "primary")[layer])


@pytest.mark.claim("random-weights")
def test_the_exponent_is_lower_than_with_untrained_weights(claim, model):
    untrained = claim.study.model(claim.settings["null"])
    claim.check(cacioli.mean_over_carriers(model) - cacioli.mean_over_carriers(untrained))


@pytest.mark.claim("carrier-choices")
def test_the_mean_exponent_is_negative_under_other_choices(claim, model):
    claim.check(cacioli.mean_over_carriers(model, **claim.settings))
