"""The claims of preregistration/outlier-dimensions.toml."""

import numpy as np
import pytest

from layerclaims import Chart, Estimate, exhibit, plots, texts


def three_largest(model):
    """By layer, the summed share of the mean cosine."""
    return np.sort(texts.dimension_shares(model), axis=1)[:, -3:].sum(axis=1)


@pytest.mark.claim("table-4-gpt2", "table-4-bert-base-cased", "table-4-roberta-base")
def test_the_printed_table(claim, model, layer):
    claim.check(three_largest(model)[layer] - sum(claim.settings["printed"][layer]))


@pytest.mark.claim("three-dimensions", "three-dimensions-original", "untrained")
def test_three_dimensions(claim, model, layer):
    claim.check(three_largest(model)[layer])


@pytest.mark.claim("standardised", "standardised-original")
def test_standardised_states(claim, model, layer):
    claim.check(texts.anisotropy(model, standardised=True)[layer])


@pytest.mark.claim("massive", "massive-original")
def test_massive_activations(claim, model):
    largest, median = texts.activations(model).T
    claim.check(np.max(largest / np.maximum(100, 1000 * median)))


@exhibit("three-dimensions", "three-dimensions-original")
def shares_by_depth(study):
    curves = {model.label: Estimate(three_largest(model)) for model in study.selected}
    caption = "The share of the mean cosine of two tokens that its three largest dimensions make."
    return Chart(plots.profiles(curves, "Share of three dimensions"), caption)
