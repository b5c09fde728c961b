import pytest

from layerclaims import pairs


@pytest.mark.claim("tracks")
def test_tracks(claim, model, layer):
    claim.check(pairs.score_correlation(model)[layer])
