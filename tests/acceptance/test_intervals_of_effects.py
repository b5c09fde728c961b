"""An experiment's intervals describe their statistic, and its labels index.

Results are read through the public API. Simulated effects take the place of a tiny model's own, so
that the truth is known. Expected values come from SciPy or from a hand calculation.
"""

import itertools
import tracemalloc

import numpy as np
import pytest
from scipy import stats

import layerclaims as lc
from layerclaims.methods.interventions.effects import build_result
from layerclaims.stats.units import Units

tiny_models = pytest.importorskip("tiny_models")
pytestmark = pytest.mark.usefixtures("cache")

CHOICE = {"answer": "answer", "foil": "foil"}
# These have a mean of 0 and a long lower tail.
NOISES = {
    "exponential": lambda rng, shape: 1 - rng.exponential(size=shape),
    "lognormal": lambda rng, shape: np.exp(0.5) - rng.lognormal(size=shape),
}


def prompts(count):
    rows = []
    for first, second in itertools.islice(itertools.permutations("abcdefghijk", 2), count):
        texts = {"text": f"{first}{second} is so", "source": f"{second}{first} is so"}
        rows.append(texts | {"subject": first + second, "answer": " x", "foil": " y"})
    return rows


@pytest.fixture(scope="module")
def model():
    return tiny_models.with_head("llama"), tiny_models.tokenizer()


def with_arrays(result, arrays, axes):
    """Make a result with the settings of `result` and with other arrays."""
    sample = Units([f"row {row}" for row in range(len(result.by_row))]).sample((), 2000, 0)
    settings = ("method", "metric", "quantity", "alternative", "zero_is_null")
    return build_result(arrays, axes, sample, **{name: getattr(result, name) for name in settings})


def with_changes(result, changes, unedited=0.0):
    """Give a result other effects, of the shape (rows, cells), from the same rows."""
    rows, cells = changes.shape
    arrays = {"by_row": unedited + changes, "unedited": np.full(rows, unedited)}
    return with_arrays(result, arrays, {"head": range(cells)})


# Changes in accuracy and agreement

NONE_IN_TWELVE = stats.binomtest(0, 12).proportion_ci().high  # Clopper and Pearson's 0.265


def unchanged(model, metric, **options):
    """Steer by so little that no row's top token changes."""
    vector = np.full(32, 1e-6)
    result = lc.steer(model, prompts(12), vector, layer=1, metric=metric, draws=0, **options)
    assert not result.change.any()
    return result


def test_no_change_in_agreement_leaves_room_for_a_loss_and_none_for_a_gain(model):
    effect = unchanged(model, "agreement").effect
    assert (effect.low, effect.high) == pytest.approx((-NONE_IN_TWELVE, 0))


def test_no_change_in_accuracy_leaves_room_on_both_sides(model):
    result = unchanged(model, "accuracy", answer="answer")
    for estimate in (result.effect, result.mean_of(result.change)):
        assert (estimate.low, estimate.high) == pytest.approx((-NONE_IN_TWELVE, NONE_IN_TWELVE))


def test_losses_in_agreement_have_the_exact_binomial_interval(model):
    changes = -(np.arange(12)[:, None] < [3, 12]).astype(float)
    effect = with_changes(unchanged(model, "agreement"), changes, unedited=1).effect
    for cell, losses in enumerate([3, 12]):
        exact = stats.binomtest(losses, 12).proportion_ci()
        assert (effect.low[cell], effect.high[cell]) == pytest.approx((-exact.high, -exact.low))
    assert effect.pvalue is None


def test_contrasts_of_unchanged_cells_leave_room_on_both_sides(model):
    result = with_changes(unchanged(model, "agreement"), np.zeros((12, 4)), unedited=1)
    contrast = result.change[:, 0] - result.change[:, 1]
    for estimate in (result.effect[0] - result.effect[1], result.mean_of(contrast)):
        assert estimate.low < -0.25 < 0.25 < estimate.high
    for estimate in (result.effect.mean(), result.top(2), result.largest, result.smallest):
        assert estimate.low < -0.25
        assert estimate.high == 0


# Skew


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("rows", [6, 12])
def test_a_mean_of_few_skewed_rows_is_seldom_above_the_truth(model, noise, rows):
    rng = np.random.default_rng(0)
    changes = NOISES[noise](rng, (rows, 3000))
    effect = with_changes(lc.score(model, prompts(rows), **CHOICE), changes).effect
    own_mean = lc.controls.bootstrap(lambda x: x.mean(axis=0), changes, resamples=500, rng=rng)
    assert np.mean(effect.low > 0) <= 0.06
    assert np.mean((effect.pvalue < 0.05) & (effect.value > 0)) <= 0.06
    assert np.mean(own_mean.low > 0) <= 0.06


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("rows", [12, 30])
def test_the_best_of_many_skewed_cells_is_seldom_above_the_truth(model, noise, rows):
    rng = np.random.default_rng(0)
    template = lc.score(model, prompts(rows), **CHOICE)
    grids = [NOISES[noise](rng, (rows, 72)) for _ in range(100)]
    assert np.mean([with_changes(template, grid).largest.low > 0 for grid in grids]) <= 0.06
    assert np.mean([with_changes(template, -grid).smallest.high < 0 for grid in grids]) <= 0.06


def test_clear_effects_in_eight_rows_get_their_verdict(model):
    changes = 3 + np.random.default_rng(0).standard_normal((8, 500))
    effect = with_changes(lc.score(model, prompts(8), **CHOICE), changes).effect
    assert np.mean(effect.low > 0) >= 0.95


def test_an_outlier_in_one_cell_does_not_hide_a_clear_effect_in_another(model):
    changes = np.random.default_rng(0).standard_normal((30, 72))
    changes[:, 0] += 2
    changes[0, 1] = -1e4
    assert with_changes(lc.score(model, prompts(30), **CHOICE), changes).largest.low > 0


def test_the_largest_of_very_many_cells_takes_little_memory(model):
    changes = np.random.default_rng(0).standard_normal((12, 20_000))
    result = with_changes(lc.score(model, prompts(12), **CHOICE), changes)
    tracemalloc.start()
    try:
        assert result.largest.low < 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100e6  # One number for each cell and resample would take 320 MB.


# Rounding error, the gap, and what is tested


@pytest.mark.parametrize(("metric", "size"), [("kl", 6e-8), ("logprob", 2e-5), ("loss", 2e-5)])
def test_an_effect_of_the_size_of_rounding_is_not_told_from_zero(model, metric, size):
    scored = {} if metric == "kl" else {"answer": "answer"}
    template = lc.patch(model, prompts(30), source="source", metric=metric, **scored)
    changes = size * np.random.default_rng(0).uniform(0.5, 1.5, (30, 2))
    result = with_changes(template, changes)
    for estimate in (result.effect[0], result.largest, result.top(1), result.effect.mean()):
        assert estimate.low <= 0
        assert estimate.pvalue in (None, 1)
    assert with_changes(template, 1000 * changes).effect[0].low > 0


def test_the_share_restored_names_its_gap_and_both_runs(model):
    result = lc.patch(model, prompts(12), source="source", **CHOICE)
    noise = np.random.default_rng(0).standard_normal(12)
    noise -= noise.mean()
    arrays = {"unedited": np.full(12, 2.0), "by_row": np.tile(2 - 0.006 + noise / 1e4, (3, 1)).T}
    clear = with_arrays(result, arrays | {"source": 1.994 + noise[::-1] / 1e4}, result.axes)
    for estimate in (clear.restored[1], clear.simultaneous_restored[1]):
        assert estimate.value == pytest.approx(1)
        assert "is -0.006 [" in estimate.note
        assert "from 2 on the text to 1.994 on the source" in estimate.note

    unclear = with_arrays(result, arrays | {"source": 1.994 + noise}, result.axes)
    assert np.isnan(unclear.restored["50%"].value)
    assert "from 2 on the text to 1.994 on the source" in str(unclear.restored.defect)


@pytest.mark.parametrize(
    ("alternative", "pvalue"), [("two-sided", 2 / 20), ("greater", 1 / 20), ("less", 1)]
)
def test_an_effect_is_ranked_by_its_signed_value(model, alternative, pvalue):
    options = {"heads": ["1.1"], "draws": 19, "alternative": alternative}
    result = lc.ablate(model, prompts(12), **options, **CHOICE)
    arrays = {
        "unedited": np.zeros(12),
        "by_row": np.linspace(-1.7, -1, 12),
        "draws": np.array([-1.35, *np.linspace(-6.2, -3.2, 19)]),
    }
    assert with_arrays(result, arrays, {}).effect.pvalue == pytest.approx(pvalue)


def test_there_is_no_p_value_where_zero_is_no_null(model):
    rows = prompts(12)
    results = [
        lc.score(model, rows, answer="answer", metric=metric)
        for metric in ("loss", "probability", "accuracy", "logprob")
    ]
    results.append(lc.patch(model, rows, source="source", metric="kl"))
    results.append(lc.attention(model, rows, to="first"))
    for result in results:
        assert result.effect.pvalue is None
        assert result.largest.pvalue is None
        assert "p =" not in repr(result)


# Labels


def test_the_printed_name_of_a_head_indexes(model):
    result = lc.patch(model, prompts(12), source="source", site="heads", at="all", **CHOICE)
    means = result.change.mean(axis=0)
    for grid in (result, result.effect, result.simultaneous, 1 * result.effect):
        for key in ("2.3", "head 2.3", ("2", "3"), ("100%", 3), ("block 2", "head 3")):
            assert grid[key].value == pytest.approx(means[2, 3])
    assert result.effect[2]["3"].value == pytest.approx(means[2, 3])
    assert list(result.effect[result.cells(3)].value) == pytest.approx(np.sort(means, None)[:-4:-1])
    with pytest.raises(KeyError, match="'4' is not one of 0, 1, 2, 3"):
        result.effect["2.4"]


def test_depths_places_and_printed_cells_index(model):
    places = {"subject end": "subject", "end": "last"}
    result = lc.patch(model, prompts(12), source="source", at=places, **CHOICE)
    means = result.change.mean(axis=0)
    # 34% of three blocks is layer 1, which block 1 reads.
    assert result.effect["34%", "subject end"].value == pytest.approx(means[1, 0])
    assert result.effect[..., "end"]["34%"].value == pytest.approx(means[1, 1])
    assert result.restored["34%", "subject end"].shape == ()
    (name,) = result.cells(1)
    assert result.effect[name].value == pytest.approx(means.max())
