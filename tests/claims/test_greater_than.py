"""The claims of preregistration/greater-than.toml."""

import pytest

from layerclaims import Chart, exhibit, plots, texts


@pytest.mark.claim("probability-difference", "later-years", "later-years-original")
def test_the_probability_difference(claim, model):
    mlps = texts.experiment(model, "mlps")
    claim.check(mlps.mean_of(mlps.unedited))


@pytest.mark.claim("sharpness")
def test_the_sharpness(claim, model):
    claim.check(texts.experiment(model, "sharpness").mean)


@pytest.mark.claim("mlps-8-to-11")
def test_a_named_mlp(claim, model, layer):
    claim.check(texts.experiment(model, "mlps").simultaneous[layer])


@pytest.mark.claim("late-mlps", "late-mlps-original")
def test_late_mlps_against_early_ones(claim, model):
    mlps, half = texts.experiment(model, "mlps"), model.blocks // 2
    claim.check(mlps.mean_of(mlps.change[:, half:].sum(axis=1) - mlps.change[:, :half].sum(axis=1)))


@pytest.mark.claim("reads-the-year", "reads-the-year-original")
def test_the_corrupted_year(claim, model):
    claim.check(texts.experiment(model, "mlps").gap)


@exhibit("late-mlps", "late-mlps-original", "mlps-8-to-11")
def mlps_by_depth(study):
    curves = {model.label: texts.experiment(model, "mlps").effect for model in study.selected}
    caption = "What the probability difference loses directly when one MLP sees the year 01."
    return Chart(plots.profiles(curves, "Direct effect"), caption)
