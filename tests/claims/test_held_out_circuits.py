"""The claims of preregistration/held-out-circuits.toml."""

import pytest

from layerclaims import Chart, exhibit, plots, texts


@pytest.mark.claim("faithful", "beats-random", "equivalent")
def test_faithfulness(claim, model):
    claim.check(texts.faithfulness(model, "held-out").faithfulness)


@pytest.mark.claim("necessary")
def test_necessity(claim, model):
    claim.check(texts.faithfulness(model, "further-tests").necessity)


@pytest.mark.claim("stable")
def test_stability(claim, model):
    claim.check(texts.attribution(model, "scores").stability(1000))


@exhibit("faithful", "equivalent")
def faithfulness_by_size(study):
    results = {model.label: texts.faithfulness(model, "further-tests") for model in study.selected}
    caption = "Faithfulness on the held-out templates, against the share of all edges that is kept."
    return Chart(plots.faithfulness_curves(results), caption)
