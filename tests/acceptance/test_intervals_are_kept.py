"""No operation turns an inconclusive claim into a supported one by dropping its interval.

Each expression is checked by a claim of its own, in one run of pytest. Every claim says that its
statistic is above 0. The estimates `a` and `b` are positive, with intervals that hold zero, and
`clear` lies far above zero.
"""

import json

import numpy as np
import pytest
from user_project import UserProject

import layerclaims as lc

tiny_models = pytest.importorskip("tiny_models")

TESTS = """\
import math
import statistics

import numpy as np
import pandas as pd
import pytest

from layerclaims import Estimate, controls, memoise, probe

noise = np.random.default_rng(0).standard_normal((40, 3))
rows = noise - noise.mean(axis=0) + [0.115, 0.2, 5]
grid = controls.bootstrap(lambda x: x.mean(axis=0), rows, rng=np.random.default_rng(0))
a, b, clear = grid
barely = Estimate(0.2, -0.0004, 0.4)
narrow = Estimate(0.1, 0.09, 0.11)
probed = probe(noise, [0, 1] * 20, permutations=0, penalty=1)


@memoise
def remembered(model):
    return np.mean([a, b])


@pytest.fixture
def prepared():
    return np.mean([a, b])
"""
KEPT = [
    "np.round(a, 3)",
    "np.around(a, 3)",
    "round(a, 3)",
    "round(barely, 2)",
    "np.round(barely, 2)",
    "np.ceil(a)",
    "np.take(grid, 0)",
    "np.where(True, a, 0)",
    "np.where(grid > 0, grid, np.nan)[1]",
    "np.squeeze(grid[:1])",
    "np.ravel(grid)[0]",
    "np.reshape(grid, (3, 1))[0, 0]",
    "np.stack([barely, a])[0]",
    "np.concatenate([grid, [1.0]])[0]",
    "np.append(grid, 1)[0]",
    "np.clip(a, -1, 1)",
    "np.clip(barely, -1, 1)",
    "np.median(grid[:2])",
    "np.amax(grid[:2])",
    "abs(a)",
    "a ** 2",
    "max(a, b)",
    "min(narrow, barely)",
    "sum([a, b]) / 2 - 0.1",
    "float(a)",
    "np.asarray(a)",
    "float(f'{a:.4f}')",
    "float(format(b, '.1e'))",
    "float(f'{barely:.1f}')",
    "print(a, grid, f'{a:.2f}', grid.to_frame()) or a",
]
WITHHELD = [
    "np.mean([a, b])",
    "np.median([a, b])",
    "np.array([a, b]).sum()",
    "np.array([a, b])[0]",
    "np.asarray(grid)[0]",
    "np.nanstd(grid)",
    "np.interp(0.5, [0, 1, 2], grid)",
    "pd.Series([a, b]).astype(float).mean()",
    "statistics.fmean([a, b])",
    "math.sqrt(a)",
    "2 * round(a, 3)",
    "2 * float(f'{a:.4f}')",
    "float(f'{a:.0%}'.rstrip('%')) / 100",
    "float(f'is {a:.2f}'.split()[1])",
    "grid.to_frame()['value'].iloc[1]",
    "grid.to_frame().value[:2].mean()",
    "grid.to_frame().loc[0, 'value']",
    "probed.to_frame()['auc'].iloc[0]",
    "grid.to_frame().round(3).to_numpy()[0, 0]",
    "np.asarray(grid.to_frame()[['value']])[0, 0]",
    "pd.concat([a.to_frame(), b.to_frame()])['value'].mean()",
    "max(a, 0.3)",
    "sorted(grid)[1]",
    "narrow + np.mean([a, b])",
    "remembered(model)",
    "1 * remembered(model)",
    "request.getfixturevalue('prepared')",
]
SUPPORTED = [
    "np.round(clear, 1)",
    "round(clear, 1)",
    "float(clear)",
    "max(a, clear)",
    "np.take(grid, 2)",
    "grid[np.argmax(grid)]",
    "grid[int(np.asarray(grid).argmax())]",
    "f'{a:.2f} {b}' and a.value",
    "np.mean([a.value, b.value])",
    "float(f'{clear:.2f}')",
    "print(probed, probed.to_frame()) or a.value",
    "print(f'{a:.3f}', a, grid) or float(a.value)",
    "print(f'{a:.2f}') or round(a.value, 2)",
    "print(grid.to_frame().round(2), grid.to_frame().to_csv()) or grid.value[0]",
    "print(grid.to_frame()['value'], f'{clear:.2f}') or clear",
    "Estimate.stack([a, clear]).mean()",
]
EXPRESSIONS = [*KEPT, *WITHHELD, *SUPPORTED]


def add_claim(project, name, expression, criterion="above = 0", fixture="request"):
    project.append(
        project.registration,
        f'[claims.{name}]\nstatement = "It is so."\nstatus = "post hoc"\n'
        f"criterion = {{ {criterion} }}",
    )
    project.append(
        project.tests,
        f'@pytest.mark.claim("{name}")\n'
        f"def test_{name}(claim, model, {fixture}):\n    claim.check({expression})",
    )


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    """Run all the claims, and return each one's cell."""
    root = tmp_path_factory.mktemp("project")
    tiny_models.with_head("llama").save_pretrained(root / "model")
    tiny_models.tokenizer().save_pretrained(root / "model")
    rows = [{"text": f"{letter} is", "answer": " x"} for letter in "abcdefgh"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAYERCLAIMS_CACHE", str(root / ".cache"))
        lc.register(lc.score(root / "model", rows, answer="answer"), "kept", below=0, root=root)
    project = UserProject(root, "kept")
    project.append(project.tests, TESTS)
    for number, expression in enumerate(EXPRESSIONS):
        add_claim(project, f"c{number}", expression)
    add_claim(project, "in_a_fixture", "prepared", fixture="prepared")
    add_claim(project, "by_value", "np.mean([a, b])", "above = 0, interval = false")
    add_claim(project, "rounded_end", "np.round(barely, 2)", "at_least = 0")
    noise = "Estimate(6e-8, 5e-8, 7e-8, rounding=1e-6)"
    add_claim(project, "rounding_error", noise, "above = 0, interval = false")
    project.pytest(status=None)
    return lc.load_results(root).cells.set_index("claim").to_dict("index")


def cell_of(cells, expression):
    return cells[f"c{EXPRESSIONS.index(expression)}"]


@pytest.mark.parametrize("expression", KEPT)
def test_the_interval_is_kept(cells, expression):
    cell = cell_of(cells, expression)
    assert cell["verdict"] == "inconclusive"
    assert cell["low"] <= 0 < cell["value"] <= cell["high"]


@pytest.mark.parametrize("expression", WITHHELD)
def test_a_number_that_lost_its_interval_gets_a_remedy_and_no_verdict(cells, expression):
    cell = cell_of(cells, expression)
    assert cell["verdict"] == "inconclusive"
    assert "Estimate.stack" in cell["note"]


@pytest.mark.parametrize("expression", SUPPORTED)
def test_a_clear_estimate_or_a_deliberate_value_gets_its_verdict(cells, expression):
    assert cell_of(cells, expression)["verdict"] == "supported"


def test_a_fixture_cannot_drop_the_interval_either(cells):
    assert cells["in_a_fixture"]["verdict"] == "inconclusive"


def test_a_criterion_may_ask_for_the_value_alone(cells):
    assert cells["by_value"]["verdict"] == "supported"


def test_rounding_does_not_move_an_end_onto_the_bound(cells):
    assert cells["rounded_end"]["verdict"] == "inconclusive"


def test_rounding_error_supports_nothing_even_by_its_value(cells):
    assert cells["rounding_error"]["verdict"] == "inconclusive"
    assert "within the rounding error" in cells["rounding_error"]["note"]


def test_moving_entries_keeps_their_p_values():
    estimate = lc.Estimate(*np.array([[1.0, 2], [0, 1], [2, 3]]), pvalue=np.array([0.1, 0.2]))
    assert list(np.flip(estimate).pvalue) == [0.2, 0.1]
    assert list(np.concatenate([estimate, estimate[:1]]).pvalue) == [0.1, 0.2, 0.1]
    assert np.round(estimate / 3, 1)[1].pvalue == 0.2


def test_an_estimate_still_plots_and_prints():
    from matplotlib.figure import Figure

    estimate = lc.Estimate(*np.array([[1.234, 2], [0, 1], [2, 3]]))
    axes = Figure().subplots()
    (line,) = axes.plot(estimate)
    axes.bar([0, 1], estimate)
    axes.stackplot([0, 1], estimate)
    assert list(line.get_xydata()[:, 1]) == [1.234, 2]
    assert f"{round(estimate[0], 2)} {estimate[0]:.1f}" == "1.23 1.2"
    assert json.dumps(round(estimate[0], 2)) == "1.23"


@pytest.mark.parametrize("spread", [np.std, np.var, np.ptp, np.linalg.norm])
def test_a_spread_of_equal_means_is_not_shown_to_be_above_zero(spread):
    rng = np.random.default_rng(0)

    def spread_of_means(true_means):
        rows = rng.standard_normal((40, 5)) + true_means
        means = lc.controls.bootstrap(lambda x: x.mean(axis=0), rows, rng=rng, resamples=200)
        return spread(means)

    assert sum(spread_of_means(0).low > 0 for _ in range(40)) <= 4
    true_means = np.arange(5)
    estimate = spread_of_means(true_means)
    assert 0 < estimate.low < spread(true_means) < estimate.high
