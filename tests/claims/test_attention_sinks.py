"""The claims of preregistration/attention-sinks.toml."""

import pytest

from layerclaims import Chart, exhibit, plots, texts


def share_of_sinks(model, name):
    found = texts.experiment(model, name)
    return found.mean_of((found.by_row > 0.3).mean(axis=(1, 2)))


@pytest.mark.claim("near-printed", "most-heads", "most-heads-original", "untrained")
def test_on_text(claim, model):
    claim.check(share_of_sinks(model, "text"))


@pytest.mark.claim("repeated-learned", "repeated-rotary")
def test_on_one_repeated_token(claim, model):
    claim.check(share_of_sinks(model, "repeated"))


@exhibit("most-heads", "most-heads-original")
def map_of_sinks(study):
    trained = (model for model in study.selected if model.id != "gpt2-untrained")
    grids = {model.label: texts.experiment(model, "text").mean for model in trained}
    caption = "Each head's attention to the first token, averaged over the queries and the texts."
    return Chart(plots.heatmaps(grids, "Attention to the first token"), caption)
