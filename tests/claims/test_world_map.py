"""The claims of preregistration/world-map.toml."""

import pytest

from layerclaims import Chart, exhibit, plots, texts


def r2(model, probe="map", layer="60%"):
    return texts.probe(model, probe, "r2")[layer]


@pytest.mark.claim("map")
def test_the_map(claim, model):
    claim.check(r2(model))


@pytest.mark.claim("grows")
def test_against_the_smaller_model(claim, model):
    claim.check(r2(model) - r2(model.baseline))


@pytest.mark.claim("beats-embeddings")
def test_against_the_embeddings(claim, model):
    claim.check(r2(model) - r2(model, layer=0))


@pytest.mark.claim("new-countries")
def test_with_whole_countries_held_out(claim, model):
    claim.check(r2(model, "new-countries"))


@exhibit("map")
def world_maps(study):
    clouds = {model.label: texts.predictions(model, "map", "60%") for model in study.selected}
    bands = texts.quintiles(study.selected[0], "map")[:, 0]
    names = ["Far west", "West", "Middle", "East", "Far east"]
    groups = {name: bands == index for index, name in enumerate(names)}
    caption = (
        "Where the probe puts each held-out place, coloured by the fifth of all places that its "
        "true longitude lies in. A weak probe draws all towards the mean."
    )
    return Chart(plots.scatters(clouds, "Longitude", "Latitude", groups), caption)
