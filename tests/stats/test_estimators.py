"""The checks that every estimator must pass, in a quick version and a long one."""

import functools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from effect_checks import direction_estimates
from estimator_checks import DESIGNS, ESTIMATORS, SPECIAL, Estimator, broken, pooled, simulate
from scipy import stats

import layerclaims as lc
from layerclaims.stats.directions import unit_vectors

each_estimator = pytest.mark.parametrize("name", ESTIMATORS)
# Rows and groups that no other design of the quick version has.
AWKWARD = ("a very rare class", "eight groups", "ties", "unequal groups with one label each")
QUICK_DESIGNS = ("minimal pairs", "four classes", *AWKWARD)
QUICK_SIMULATIONS = 24  # of each of those designs
SPECIAL_SIMULATIONS = 120
FEWEST_SIMULATIONS = 100  # that an estimator's pooled designs must give
LEVEL = 0.001  # the chance that one sound cell fails by Monte Carlo error


def numbers(name, data):
    """Run an estimator, and return each of its arrays by its statistic and its field."""
    estimates, _ = ESTIMATORS[name].estimates(data)
    arrays = {}
    for statistic, estimate in estimates.items():
        for field in ("value", "low", "high", "pvalue"):
            if getattr(estimate, field) is not None:
                arrays[statistic, field] = getattr(estimate, field)
    return arrays


def assert_same(first, second, tolerance):
    assert first.keys() == second.keys()
    for key in first:
        np.testing.assert_allclose(second[key], first[key], atol=tolerance, err_msg=str(key))


def quick_table(estimator):
    """Simulate the quick designs and pool them, since a few simulations of each say little."""
    tables = [simulate(estimator, DESIGNS[design], QUICK_SIMULATIONS) for design in QUICK_DESIGNS]
    return pooled(tables)


@each_estimator
def test_intervals_cover_and_tests_keep_their_level(name):
    table = quick_table(ESTIMATORS[name])
    assert table.given.max() >= FEWEST_SIMULATIONS
    assert broken(table, LEVEL).to_dict("records") == []


@pytest.mark.parametrize("name", SPECIAL)
def test_effects_keep_their_promise_on_skewed_bounded_and_chosen_cells(name):
    table = simulate(*SPECIAL[name], SPECIAL_SIMULATIONS)
    assert table.given.min() >= FEWEST_SIMULATIONS
    assert broken(table, LEVEL).to_dict("records") == []


@pytest.mark.long
@each_estimator
def test_coverage_and_level_hold_in_every_design_with_other_seeds(name):
    estimator = ESTIMATORS[name]
    tables = {
        design_name: simulate(estimator, design, 16, first_seed=QUICK_SIMULATIONS)
        for design_name, design in DESIGNS.items()
    }
    assert broken(pooled(tables.values()), LEVEL).to_dict("records") == []
    by_design = pd.concat(tables, names=["design"]).reset_index(level="design")
    assert broken(by_design, LEVEL / len(DESIGNS)).to_dict("records") == []


@pytest.mark.long
@pytest.mark.parametrize("name", SPECIAL)
def test_effects_keep_their_promise_with_other_seeds(name):
    table = simulate(*SPECIAL[name], 250, first_seed=SPECIAL_SIMULATIONS)
    assert broken(table, LEVEL).to_dict("records") == []


def test_the_quick_version_fails_an_interval_that_covers_77_percent():
    def estimates(data):
        """Give Student's 77% interval for the mean of one normal row from each group."""
        values = data.quantity[np.unique(data.group, return_index=True)[1]]
        ends = stats.t.interval(0.77, len(values) - 1, values.mean(), stats.sem(values))
        return {"mean": [lc.Estimate(values.mean(), *ends)]}, None

    table = quick_table(Estimator(estimates, lambda *_: {"mean": [0]}))
    assert list(broken(table, LEVEL).statistic) == ["mean"]

    # That was not luck: even the fewest simulations fail such an interval over 9 times in 10.
    outcomes = pd.DataFrame({"happened": range(FEWEST_SIMULATIONS + 1)})
    failing = broken(outcomes.assign(given=FEWEST_SIMULATIONS, check="covers"), LEVEL)
    assert stats.binom.pmf(failing.happened, FEWEST_SIMULATIONS, 0.77).sum() > 0.9


def test_the_checks_catch_a_rank_among_isotropic_directions():
    def isotropic(states, count, rng):
        return unit_vectors(rng.standard_normal((count, states.shape[1])))

    estimator, design = SPECIAL["directions in states that are not isotropic"]
    estimates = functools.partial(direction_estimates, draw_directions=isotropic)
    table = simulate(estimator._replace(estimates=estimates), design, 20)
    assert len(broken(table, LEVEL)) == len(table)


def test_the_checks_catch_an_interval_that_is_too_narrow_and_a_p_value_that_is_too_small():
    ridge = ESTIMATORS["ridge"]

    def overconfident_estimates(data):
        estimates, context = ridge.estimates(data)
        auc = estimates["auc"]
        overconfident_auc = replace(auc, low=auc.value - 0.01, pvalue=auc.pvalue / 10)
        return estimates | {"auc": overconfident_auc}, context

    table = simulate(Estimator(overconfident_estimates, ridge.truth), DESIGNS["sixty rows"], 20)
    failures = broken(table, 0.001)
    assert set(failures.statistic) == {"auc"}
    assert set(failures.check) == {"covers", "rejects"}


@each_estimator
def test_an_ordinary_design_gets_an_interval(name):
    for design in DESIGNS.values():
        if design.is_ordinary:
            arrays = numbers(name, design.draw(np.random.default_rng(3)))
            assert all(np.isfinite(array).all() for array in arrays.values()), design


@each_estimator
def test_the_order_of_the_rows_does_not_matter(name):
    rng = np.random.default_rng(0)
    data = DESIGNS["unequal groups"].draw(rng)
    shuffled = data.take(rng.permutation(len(data.ids)))
    assert_same(numbers(name, data), numbers(name, shuffled), 1e-5)


@pytest.mark.parametrize(
    "name", [name for name in ESTIMATORS if name not in ("bootstrap", "effects")]
)
@pytest.mark.parametrize(("scale", "dtype"), [(1e19, "f4"), (1e-19, "f4"), (1e150, "f8")])
def test_the_scale_of_the_states_or_of_a_quantity_does_not_matter(name, scale, dtype):
    data = DESIGNS["groups of four"].draw(np.random.default_rng(0))
    scaled = data._replace(
        states=(scale * data.states).astype(dtype), quantity=1.7e9 + 1e3 * data.quantity
    )
    assert_same(numbers(name, data), numbers(name, scaled), 1e-3)
