"""The claims of preregistration/durations.toml.

A test runs once for each model and layer. It measures; the registration's criterion decides.
"""

import pytest

from layerclaims import magnitudes


@pytest.mark.claim("sub-scalar")
def test_variability_grows_slowly(claim, model, layer):
    claim.check(magnitudes.scaling(model).exponent[layer])
