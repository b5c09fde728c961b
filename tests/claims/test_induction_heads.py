"""The claims of preregistration/induction-heads.toml."""

import numpy as np
import pytest

from layerclaims import Chart, exhibit, plots, texts


@pytest.mark.claim("exist", "exist-original")
def test_the_best_head(claim, model):
    claim.check(texts.experiment(model, "scores").largest)


@pytest.mark.claim("few", "few-original")
def test_the_median_head(claim, model):
    scores = texts.experiment(model, "scores")
    claim.check(scores.mean_of(np.median(scores.by_row, axis=(1, 2))))


@pytest.mark.claim("copying", "copying-original")
def test_their_ablation_among_random_heads(claim, model):
    claim.check(texts.experiment(model, "ablation").effect)


@exhibit("exist", "exist-original")
def map_of_induction_scores(study):
    grids = {model.label: texts.experiment(model, "scores").mean for model in study.selected}
    caption = "Each head's attention to the token that followed the last copy of its own."
    return Chart(plots.heatmaps(grids, "Induction score"), caption)
