"""The result classes of interventions, on synthetic arrays.

Expected values come from SciPy or from a plain formula.
"""

import copy
import io
import pickle
import tracemalloc
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

import layerclaims as lc
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.verdicts.judging import judge
from layerclaims.methods.interventions.effects import build_result
from layerclaims.stats.units import Units

ROWS = 32
SOURCE = {"source", "gap", "restored", "simultaneous_restored"}
SLOPES = {"slope", "slope_by_row", "wrong_way"}
CAPTURES = {"states", "unedited_states", "gradients", "unedited_gradients"}
OPTIONAL = {"unedited", "null", "direct", "precision_error"} | SOURCE | SLOPES | CAPTURES


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def make(arrays, axes=None, **options):
    """Wrap an engine's arrays as the result of a patch, on rows that have no groups."""
    rows = len(arrays["by_row"])
    sample = Units([f"row {row}" for row in range(rows)]).sample((), 2000, 0)
    defaults = {
        "method": "patch",
        "metric": "logprob",
        "quantity": "logit difference",
        "alternative": "two-sided",
        "zero_is_null": True,
    }
    arrays = {name: np.asarray(array) for name, array in arrays.items()}
    return build_result(arrays, axes or {}, sample, **defaults | options)


def edit(changes, axes=None, arrays=None, **options):
    """Make the result of an edit whose unedited metric is zero."""
    required = {"by_row": changes, "unedited": np.zeros(len(changes))}
    return make(required | (arrays or {}), axes, **options)


def is_supported(estimate, **criterion):
    return judge(Criterion(**criterion), estimate).verdict.value == "supported"


# Which attributes a result has

EDIT = {"unedited": noise(ROWS, seed=1)}
KINDS = {
    "readout": ({}, set()),
    "half precision": ({"precision_error": [0.01]}, {"precision_error"}),
    "ablation": (EDIT, {"unedited"}),
    "draws": (EDIT | {"draws": noise(10)}, {"unedited", "null"}),
    "no draws": (EDIT | {"draws": noise(1)}, {"unedited"}),
    "direct": (EDIT | {"direct/by_row": noise(ROWS)}, {"unedited", "direct"}),
    "patch": (EDIT | {"source": 5 + noise(ROWS)}, {"unedited"} | SOURCE),
    "steering": (EDIT | {"scales": [2.0]}, {"unedited"} | SLOPES),
    "capture": (EDIT | {"unedited_states/a": noise(ROWS, 4)}, {"unedited", "unedited_states"}),
}


@pytest.mark.parametrize(("arrays", "offered"), KINDS.values(), ids=KINDS)
def test_a_result_offers_only_what_it_has(arrays, offered):
    result = make({"by_row": noise(ROWS)} | arrays)
    assert isinstance(result, lc.EffectResult)
    assert {name for name in OPTIONAL if hasattr(result, name)} == offered
    assert OPTIONAL & set(dir(result)) == offered
    assert all(hasattr(result, name) for name in dir(result))
    assert not {"arrays", "sample", "call", "row_set", "tokens"} & set(dir(result))
    for name in OPTIONAL - offered:
        with pytest.raises(lc.LayerclaimsError, match=rf"has no `{name}`\. \w+"):
            getattr(result, name)
    with pytest.raises(AttributeError, match="has no attribute 'efect'"):
        _ = result.efect
    for twin in (copy.deepcopy(result), pickle.loads(pickle.dumps(result))):
        assert twin.effect == result.effect


def test_the_change_of_a_readout_is_its_metric():
    assert np.array_equal(make({"by_row": noise(ROWS)}).change, noise(ROWS))


def test_arrays_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match=r"'scales' has the shape \(1,\)"):
        edit(noise(ROWS, 2), {"scale": [1, 2]}, {"scales": [1.0]})
    with pytest.raises(ValueError, match="PatchResult and SteeringResult"):
        edit(noise(ROWS), {}, {"scales": [1.0], "source": noise(ROWS)})
    with pytest.raises(ValueError, match="lack 'unedited'"):
        make({"by_row": noise(ROWS), "source": noise(ROWS)})


def test_a_custom_metric_is_unbounded_whatever_its_name():
    result = edit(5 + noise(ROWS), metric="custom", quantity="probability difference")
    assert result.effect.low > 4
    assert edit(noise(ROWS), metric="custom", quantity="my KL").label == "Change in my KL"


def test_a_trace_restores_a_share_of_the_gap():
    corrupted = noise(ROWS)
    clean = 5 + noise(ROWS, seed=1)
    patched = 2 + noise(ROWS, 3, 2)
    axes = {"block": [0, 1, 2], "place": ["subject", "last"]}
    result = make({"by_row": patched, "unedited": corrupted, "source": clean}, axes, method="trace")
    expected = (patched[:, 2, 1] - corrupted).mean() / (clean - corrupted).mean()
    assert result.restored["block 2, place last"].value == pytest.approx(expected)
    assert "<svg" in result._repr_html_()


def test_a_defect_leaves_the_values_and_no_way_to_a_verdict():
    defect = lc.Defect("these rows chose the heads", "Use other rows")
    changes = 3 + noise(ROWS, 2)
    arrays = {"source": 6 + noise(ROWS), "direct/by_row": changes}
    patch = edit(changes, {"block": [0, 1]}, arrays, defect=defect)
    steering = edit(changes, {"scale": [1, 2]}, {"scales": [1, 2]}, defect=defect)
    assert patch.effect.value == pytest.approx(changes.mean(axis=0))
    assert patch.restored.value == pytest.approx(changes.mean(axis=0) / arrays["source"].mean())
    estimates = [
        *(patch[0], patch.mean[0], patch.simultaneous[0], patch.largest, patch.top(1), patch.gap),
        *(patch.restored[0], patch.simultaneous_restored[0], patch.direct[0]),
        *(patch.mean_of(changes[:, 0] > 0), patch[0] + patch[1], patch.effect.mean(), 2 * patch[0]),
        *(steering.slope, 1 - steering.wrong_way),
    ]
    for estimate in estimates:
        assert estimate.value > 0
        assert estimate.low is None or np.isnan(estimate.low)
        assert estimate.pvalue is None
        assert estimate.defect is defect
        assert not is_supported(estimate, above=0)
    assert "these rows chose the heads" in repr(patch)


# Conditions

NAMES = [
    *("both", "condition both", "9.6", "head 9.6", "1", "0", "50%", "a, b", " ", "", "two\nlines"),
    *("$\\frac$", "cost $5 or $6", "<script>alert(1)</script>", "_hidden", "x" * 300, "\x1b[31m"),
]


@pytest.mark.parametrize(
    "names",
    [NAMES, ["$\\frac$"], ["1", "0"], [f"feature {number}" for number in range(450)]],
    ids=["awkward", "one", "digits", "hundreds"],
)
def test_conditions_go_by_any_name(names):
    changes = noise(ROWS, len(names)) + np.arange(len(names))
    means = changes.mean(axis=0)
    result = edit(changes, {"condition": names}, method="intervene")
    for name, mean in zip(names, means, strict=True):
        assert result[name].value == result.effect[name].value == pytest.approx(mean)
    ranked = result.cells(len(names))
    assert ranked == [names[index] for index in np.argsort(-means)]
    assert result[ranked].value == pytest.approx(np.sort(means)[::-1])
    assert list(result.to_frame().index) == names
    assert "\x1b" not in repr(result)

    figure = result.plot()
    figure.savefig(io.BytesIO(), format="svg")
    (panel,) = figure.axes
    assert panel.lines[0].get_linestyle() == "None"
    assert panel.lines[0].get_xdata() == pytest.approx(means)
    assert len(panel.collections[0].get_segments()) == len(names)
    page = ElementTree.fromstring(f"<div>{result._repr_html_()}</div>")
    assert not [element for element in page.iter() if element.tag.endswith("script")]


def test_a_percentage_is_no_depth_among_conditions():
    with pytest.raises(KeyError, match="'50%' is not one of"):
        edit(noise(ROWS, 2), {"condition": ["0", "1"]})["50%"]


def test_captures_are_read_only_and_keep_their_names():
    states = noise(ROWS, 1, 4)
    arrays = {"states/direct/mlp": states, "gradients/g": 2 * states}
    result = edit(noise(ROWS, 1), {"condition": ["a"]}, arrays)
    assert list(result.states) == ["direct/mlp"]
    assert np.array_equal(result.gradients["g"], 2 * states)
    assert not hasattr(result, "direct")
    with pytest.raises(TypeError):
        result.states["other"] = states
    with pytest.raises(ValueError, match="read-only"):
        result.states["direct/mlp"][0] = 0


@pytest.mark.parametrize("metric", ["logprob", "accuracy", "kl"])
def test_a_result_may_have_no_conditions(metric):
    arrays = {"unedited_states/mlp": noise(ROWS, 4)}
    result = edit(np.empty((ROWS, 0)), {"condition": []}, arrays, metric=metric)
    assert result.effect.shape == result.mean.shape == result.simultaneous.shape == (0,)
    assert result.to_frame().empty
    assert result.mean_of(result.unedited_states["mlp"]).shape == (4,)
    assert "0 conditions" in repr(result)
    assert "mlp" in result._repr_html_()
    for use in (result.plot, lambda: result.largest, lambda: result.cells(1)):
        with pytest.raises(lc.LayerclaimsError, match=r"no (conditions|cells)"):
            use()


# Steering


def test_scales_index_as_printed():
    scales = np.array([-2, 0, 0.1], np.float32)
    changes = noise(ROWS, 2, 3) * scales
    means = changes.mean(axis=0)
    result = edit(changes, {"layer": [2, 4], "scale": scales}, {"scales": scales})
    assert result["layer 4, scale -2"].value == pytest.approx(means[1, 0])
    assert result["2", "0.1"].value == pytest.approx(means[0, 2])
    assert result["2", "-2.0"].value == result[0, 0].value == pytest.approx(means[0, 0])
    assert result["2", "0"].value == 0
    assert result["2", "0"].pvalue == 1
    assert result[result.cells(6)].value == pytest.approx(np.sort(means, None)[::-1])
    assert "<svg" in result._repr_html_()


def test_scales_are_plotted_in_order_along_a_line():
    result = edit(noise(ROWS, 3), {"scale": [2, -1, 0.5]}, {"scales": [2, -1, 0.5]})
    assert list(result.plot().axes[0].lines[0].get_xdata()) == [-1, 0.5, 2]


@pytest.mark.parametrize("scales", [[-2, 0.5, 3], [-1, 0, 4], [1, 2]])
def test_a_slope_is_that_of_least_squares(scales):
    unedited = noise(ROWS, seed=1)
    changes = noise(ROWS, 2, len(scales), 3) * (np.array(scales) != 0)[:, None]
    by_row = unedited[:, None, None, None] + changes
    axes = {"layer": [2, 4], "scale": scales, "place": ["a", "b", "c"]}
    result = make({"by_row": by_row, "unedited": unedited, "scales": scales}, axes)
    expected = []
    for row in range(ROWS):
        points = {0: unedited[row]} | dict(zip(scales, by_row[row, 1, :, 2], strict=True))
        expected.append(stats.linregress(list(points), list(points.values())).slope)
    assert result.slope_by_row.shape == (ROWS, 2, 3)
    assert result.slope_by_row[:, 1, 2] == pytest.approx(expected)
    slope = result.slope["layer 4, place c"]
    assert slope.value == pytest.approx(np.mean(expected))
    assert slope.se == pytest.approx(stats.sem(expected))
    assert result.wrong_way["4", "c"].value == np.mean(np.array(expected) < 0)


@pytest.mark.parametrize(
    ("alternative", "wrong"), [("two-sided", 20), ("greater", 20), ("less", 8)]
)
def test_the_wrong_way_does_not_depend_on_the_data(alternative, wrong):
    slopes = np.repeat([-1.0, 0, 1], [20, 4, 8])
    result = edit(-2 * slopes, {}, {"scales": [-2.0]}, alternative=alternative)
    assert result.slope_by_row == pytest.approx(slopes)
    assert result.wrong_way.value == wrong / ROWS
    interval = stats.binomtest(wrong, ROWS).proportion_ci()
    assert (result.wrong_way.low, result.wrong_way.high) == pytest.approx(interval)


def test_a_slope_is_ranked_among_those_of_random_directions():
    scales = np.array([-1.0, 2])
    slopes = np.array([1, 3, 2, *np.linspace(-1, 0.5, 17)])  # two draws are steeper
    arrays = {"scales": scales, "draws": np.outer(scales, slopes)}
    changes = np.outer(np.linspace(0.5, 1.5, ROWS), scales)
    result = edit(changes, {"scale": scales}, arrays, alternative="greater")
    assert result.slope.pvalue == pytest.approx(3 / 20)


def test_the_slope_of_an_accuracy_allows_for_unseen_rows():
    result = edit(np.zeros(ROWS), {}, {"scales": [2.0]}, metric="accuracy")
    assert result.slope.high == pytest.approx(stats.binomtest(0, ROWS).proportion_ci().high / 2)


@pytest.mark.parametrize(
    ("metric", "alternative", "scales", "offered"),
    [
        ("loss", "two-sided", [-1, 1], SLOPES - {"wrong_way"}),
        ("loss", "less", [-1, 1], SLOPES),
        ("kl", "greater", [1, 2], SLOPES - {"wrong_way"}),
        ("kl", "greater", [-1, 1], set()),
        ("agreement", "less", [-1, 1], set()),
        ("logprob", "two-sided", [0], set()),
    ],
)
def test_a_slope_is_offered_only_where_it_has_a_meaning(metric, alternative, scales, offered):
    changes = np.abs(noise(ROWS, len(scales)))
    options = {"metric": metric, "alternative": alternative}
    result = edit(changes, {"scale": scales}, {"scales": scales}, **options)
    assert {name for name in SLOPES if hasattr(result, name)} == offered


# Searching the grid


@pytest.mark.parametrize("metric", ["logprob", "accuracy"])
def test_every_way_to_search_the_whole_grid_gives_one_interval(metric):
    changes = noise(ROWS, 3, 4) + 2 * noise(ROWS, 1, 1, seed=1)
    if metric == "accuracy":
        changes = (changes > 0).astype(float)
    result = sweep(changes, metric=metric)
    effect = result.effect
    (best,) = result.cells(1)
    pairs = [
        (effect.max(), result.largest),
        (effect.min(), result.smallest),
        (effect.allowing_for_search(), result.simultaneous),
        (effect[best], result.simultaneous[str(best)]),
        (result.restored[best], result.simultaneous_restored[str(best)]),
    ]
    for first, second in pairs:
        np.testing.assert_array_equal([first.low, first.high], [second.low, second.high])


def test_a_function_of_the_effects_does_not_inherit_their_simultaneous_intervals():
    effect = sweep(noise(ROWS, 3, 4)).effect
    shifted = (effect + 100).allowing_for_search()
    assert (shifted.low > 90).all()
    assert effect[1:].allowing_for_search().shape == (2, 4)


# Half precision


def small_effects(precision_error, spread):
    """Return every kind of Estimate of effects from 0.02 to 0.08, which vary by `spread`."""
    changes = np.array([0.02, 0.04, 0.06, 0.08]) + spread * noise(ROWS, 4)
    error = {} if precision_error is None else {"precision_error": [precision_error]}
    blocks = {"block": range(4)}
    patch = edit(changes, blocks, error | {"source": 2 + noise(ROWS), "direct/by_row": changes})
    small_gap = edit(changes, blocks, error | {"source": changes[:, 3]})
    steering = edit(
        changes, {"scale": [0.1, 0.2, 0.3, 0.4]}, error | {"scales": [0.1, 0.2, 0.3, 0.4]}
    )
    return {
        "effect": patch[3],
        "mean": patch.mean[3],
        "scaled": 100 * patch[3],
        "sum": patch.effect.sum(),
        "maximum": patch.effect.max(),
        "difference": patch[3] - patch[0],
        "step": np.diff(patch.effect)[0],
        "derived": patch.effect.derive(lambda effects: effects[3] - effects[0]),
        "simultaneous": patch.simultaneous[3],
        "chosen": patch[patch.cells(1)[0]],
        "largest": patch.largest,
        "top": patch.top(4),
        "direct": patch.direct[3],
        "restored": patch.restored[3],
        "simultaneous_restored": patch.simultaneous_restored[3],
        "gap": small_gap.gap,
        "restored of a small gap": small_gap.restored[3],
        "mean_of": patch.mean_of(patch.change[:, 3]),
        "mean_of a contrast": patch.mean_of(patch.change[:, 3] - patch.change[:, 0]),
        "mean_of signs": patch.mean_of(patch.change[:, 3] > 0),
        "mean_of all signs": patch.mean_of(patch.change > 0)[3],
        "slope": steering.slope,
        "right way": 1 - steering.wrong_way,
    }


def test_small_effects_support_claims_in_float32():
    for name, estimate in small_effects(None, 0.001).items():
        assert is_supported(estimate, above=0), name


@pytest.mark.parametrize("spread", [0, 0.001])
def test_no_effect_below_the_precision_error_supports_a_claim(spread):
    for name, estimate in small_effects(0.1, spread).items():
        assert estimate.low is None or not estimate.low > 0, name
        assert estimate.pvalue in (None, 1), name
        assert not is_supported(estimate, above=0), name


@pytest.mark.parametrize("criterion", [{"order": "increasing"}, {"peak": 3}])
def test_no_profile_below_the_precision_error_supports_a_claim(criterion):
    changes = np.array([0.02, 0.04, 0.06, 0.08]) + 0.001 * noise(ROWS, 4)
    assert is_supported(edit(changes, {"block": range(4)}).effect, **criterion)
    imprecise = edit(changes, {"block": range(4)}, {"precision_error": [0.1]})
    assert not is_supported(imprecise.effect, **criterion)


def test_a_value_below_the_precision_error_decides_no_bound_near_it():
    changes = 3 * (noise(ROWS) - noise(ROWS).mean()) + 0.05
    effect = edit(changes, {}, {"precision_error": [0.1]}).effect
    assert not is_supported(effect, above=0, interval=False)
    assert is_supported(effect, below=1, interval=False)


def test_draws_within_the_precision_error_are_ties():
    arrays = {"draws": [1, *[0.95] * 9, *[0] * 10], "precision_error": [0.1]}
    result = edit(np.linspace(0.5, 1.5, ROWS), {}, arrays, alternative="greater")
    assert result.effect.pvalue == pytest.approx(10 / 20)


def test_an_accuracy_has_a_precision_error_too():
    hits = np.repeat([1.0, 0], [8, 24])
    assert edit(hits, metric="accuracy").effect.low > 0
    assert edit(hits, {}, {"precision_error": [0.3]}, metric="accuracy").effect.low < 0


def test_an_effect_far_above_the_precision_error_is_unchanged():
    changes = 3 + noise(ROWS)
    result = edit(changes, {}, {"precision_error": [0.01]})
    assert result.effect.brief == edit(changes).effect.brief
    assert result.precision_error == 0.01
    assert "rounding gives an error of 0.01" in repr(result)


@pytest.mark.parametrize("error", [np.nan, np.inf])
def test_an_unknown_precision_error_takes_the_verdict_away(error):
    result = edit(3 + noise(ROWS), {}, {"precision_error": [error]})
    assert not is_supported(result.effect, above=0)
    assert "not a finite number" in repr(result)


# Large grids

USES = {
    "effect": lambda result: result.effect[3, 5] - result.effect[4:][0, 1],
    "mean": lambda result: result.mean[3],
    "restored": lambda result: result.restored[3, 5],
    "repr": repr,
    "to_frame": lambda result: result.to_frame(),
    "plot": lambda result: result.plot(),
    "largest": lambda result: (result.simultaneous, result.largest),
}


def sweep(changes, **options):
    axes = {"block": range(changes.shape[1]), "head": range(changes.shape[2])}
    return edit(changes, axes, {"source": np.repeat([0.0, 1], [4, 28])}, **options)


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_memory_is_bounded_by_blocks_of_cells(use):
    use(sweep(noise(ROWS, 6, 6)))  # so that importing pandas or matplotlib is not counted
    result = sweep(noise(ROWS, 128, 64))
    tracemalloc.start()
    try:
        use(result)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100e6  # One number for each cell and resample would take 131 MB.


@pytest.mark.parametrize("metric", ["logprob", "accuracy"])
def test_a_cell_of_a_large_grid_is_as_in_a_small_one(metric):
    changes = noise(ROWS, 20, 30)
    if metric == "accuracy":
        changes = (changes > 0).astype(float)
    large, small = sweep(changes, metric=metric), sweep(changes[:, -2:], metric=metric)
    uses = [
        lambda result: result.effect[-1, 3] - result.effect[-2, 7],
        lambda result: result.restored[-1, 3],
        lambda result: result.restored[-1].mean(),
        lambda result: (result.effect / result.gap)[-1, 3],
        lambda result: (2 * result.mean)[-1, 3],
        lambda result: result.effect.mean(axis=1)[-1],
        lambda result: result.effect.derive(lambda effects: effects[-1, 0] * effects[-2, 0]),
        lambda result: np.transpose(result.effect)[3, -1],
        lambda result: lc.Estimate.stack([result.effect, result.mean])[0, -1, 3],
        lambda result: pickle.loads(pickle.dumps(result.restored))[-1, 3],
    ]
    for use in uses:
        for name in ("value", "low", "high", "se", "draws"):
            assert getattr(use(large), name) == pytest.approx(getattr(use(small), name), rel=1e-9)
    assert large.restored.value == pytest.approx(changes.mean(axis=0) / (28 / 32))
    assert large.effect.draws.std(axis=-1) == pytest.approx(stats.sem(changes), rel=0.1)
