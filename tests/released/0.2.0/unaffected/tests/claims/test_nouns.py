"""The claims of preregistration/nouns.toml."""

import pytest

from layerclaims import texts


@pytest.mark.claim("readable")
def test_life_can_be_read(claim, model, layer):
    claim.check(texts.probe(model, "alive", "auc")[layer])


@pytest.mark.claim("beats-shuffled")
def test_the_best_layer_beats_shuffled_labels(claim, model):
    claim.check(texts.best_layer(model, "alive", "auc"))
