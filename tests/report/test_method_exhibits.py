"""The figures and tables that each experiment and each probe gets by default."""

import re

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from support import ROOT
from user_project import UserProject

from layerclaims import Estimate, plots


def bundled_copy(folder, study):
    project = UserProject(folder, study)
    project.layerclaims("init", ".", "--from", study)
    return project


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    """Run the study of indirect objects, with the report's settings left at their defaults."""
    project = bundled_copy(tmp_path_factory.mktemp("names"), "indirect-objects")
    project.replace(project.registration, "example_rows = 3\n", "")
    project.replace(project.registration, 'no_default_figure = ["heads"]\n', "")
    project.pytest("--claims-gate")
    return project


@pytest.fixture(scope="module")
def induction(tmp_path_factory):
    project = bundled_copy(tmp_path_factory.mktemp("induction"), "induction-heads")
    project.pytest("--claims-gate")
    return project


def stored_arrays(study, model):
    return load_file(ROOT / "fixtures" / study / f"{model.replace('/', '--')}.safetensors")


def test_heads_are_ranked_by_the_size_of_their_effect_and_keep_its_sign(names):
    path = names.root / "reports/latest/tables/indirect-objects--experiment-heads-results.csv"
    table = pd.read_csv(path).query("Model == 'gpt2'")
    arrays = stored_arrays("indirect-objects", "openai-community/gpt2")
    means = arrays["experiments/heads/by_row"].mean(0) - arrays["experiments/heads/unedited"].mean()
    blocks, heads = np.unravel_index(np.argsort(-abs(means), axis=None)[:10], means.shape)

    assert list(table.Result) == [f"head {b}.{h}" for b, h in zip(blocks, heads, strict=True)]
    assert list(table.Value) == pytest.approx(means[blocks, heads], rel=1e-3)
    assert (table["95% low"] < table.Value).all()
    assert (table.Value < table["95% high"]).all()
    values = table.set_index("Result").Value
    assert values["head 9.9"] > 0 > values["head 10.7"]  # as Wang et al. found


def test_an_experiment_gets_a_figure_with_a_title(names):
    figure = names.export("figures/indirect-objects--experiment-heads.svg")
    assert ">Activation patching (experiment “heads”)</text>" in figure
    assert "over 96 rows in 16 groups" in figure


def test_every_cell_of_an_experiments_heat_map_is_exported(names):
    points = pd.read_csv(names.root / "reports/latest/figures.csv", dtype={"series": str, "x": str})
    cells = points.query("figure == 'experiment-heads' and panel == 'gpt2; Block'")
    grid = cells.astype({"series": int, "x": int}).pivot(index="series", columns="x", values="y")
    arrays = stored_arrays("indirect-objects", "openai-community/gpt2")
    means = arrays["experiments/heads/by_row"].mean(0) - arrays["experiments/heads/unedited"].mean()
    assert grid.to_numpy() == pytest.approx(means, abs=1e-4)


def test_a_studys_rows_are_quoted_only_if_it_asks(names, induction):
    prompt = pd.read_csv(names.root / "data/indirect-objects/prompts.csv").corrupted[0]
    for path in (names.root / "reports/latest").rglob("*.*"):
        assert prompt not in path.read_text(encoding="utf-8")
    quoted = induction.root / "reports/latest/tables/induction-heads--experiment-ablation-rows.csv"
    texts = pd.read_csv(induction.root / "data/induction-heads/testing.csv").text
    assert list(pd.read_csv(quoted).Prompt) == list(texts[:3])


def test_a_null_is_drawn_beside_its_effect_with_the_counts_that_bound_its_pvalue(induction):
    figure = induction.export("figures/induction-heads--experiment-ablation-null.svg")
    assert "8 rows and 20 random draws" in figure
    assert f"cannot be below {2 / 21:.3f}" in figure

    points = pd.read_csv(induction.root / "reports/latest/figures.csv")
    points = points.query("figure == 'experiment-ablation-null' and x.str.startswith('gpt2,')")
    arrays = stored_arrays("induction-heads", "openai-community/gpt2")
    changes = arrays["experiments/ablation/draws"] - arrays["experiments/ablation/unedited"].mean()
    drawn = points.groupby("series").y.apply(list)
    assert drawn["the real result"] == pytest.approx([changes[0]], abs=1e-4)
    assert drawn["random draws"] == pytest.approx(sorted(changes[1:]), abs=1e-4)


def test_a_study_can_replace_a_default_figure_and_keeps_its_table(induction):
    latest = induction.root / "reports/latest"
    assert not (latest / "figures/induction-heads--experiment-scores.svg").exists()
    assert (latest / "tables/induction-heads--experiment-scores-results.csv").exists()


def test_a_figure_that_is_left_out_must_exist(tmp_path):
    project = bundled_copy(tmp_path, "induction-heads")
    project.replace(project.registration, '_figure = ["scores"]', '_figure = ["score"]')
    output = project.layerclaims("status", status=1)
    assert re.search(r"report\.no_default_figure: .*scores", output)


def test_a_probe_gets_its_curve_its_best_layers_and_its_shuffles(tmp_path):
    project = UserProject(tmp_path, "nouns")
    project.layerclaims("init", ".", "--from", "probe")
    project.pytest()
    latest = tmp_path / "reports/latest"
    null, *_ = sorted(latest.glob("figures/nouns--probe-*-null.svg"))
    assert "shuffle of the labels" in null.read_text(encoding="utf-8")
    name = null.stem.removesuffix("-null")
    assert (latest / f"figures/{name}.svg").exists()
    assert pd.read_csv(latest / f"tables/{name}-results.csv").Value.is_monotonic_decreasing


@pytest.mark.parametrize(
    ("lowest", "centred", "limits"), [(-1, False, (-4, 4)), (1, True, (-4, 4)), (1, False, (0, 4))]
)
def test_heat_maps_share_one_colour_scale(lowest, centred, limits):
    grids = {"small": Estimate(np.full((2, 2), lowest)), "large": Estimate(np.full((3, 2), 4.0))}
    *panels, _colour_bar = plots.heatmaps(grids, "Effect", centred=centred).axes
    assert [axes.images[0].get_clim() for axes in panels] == [limits, limits]
