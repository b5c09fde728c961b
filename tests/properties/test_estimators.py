"""The quick version of the checks that every estimator must pass."""

from dataclasses import replace

import numpy as np
import pytest
from estimator_checks import DESIGNS, ESTIMATORS, Estimator, broken, simulate

each_estimator = pytest.mark.parametrize("name", ESTIMATORS)
# Rows and groups that no other design of the quick version has.
AWKWARD = ("a very rare class", "eight groups", "ties", "unequal groups with one label each")


def numbers(name, data):
    found = ESTIMATORS[name].estimates(data)[0]
    ends = ("value", "low", "high", "pvalue")
    return {
        (k, e): getattr(v, e) for k, v in found.items() for e in ends if getattr(v, e) is not None
    }


def assert_same(first, second, tolerance):
    assert first.keys() == second.keys()
    for key in first:
        np.testing.assert_allclose(second[key], first[key], atol=tolerance, err_msg=str(key))


@each_estimator
def test_intervals_cover_and_tests_keep_their_level(name):
    """The designs are pooled, as a few simulations of each say little."""
    designs = ("minimal pairs", "four classes", *AWKWARD)
    tables = [simulate(ESTIMATORS[name], DESIGNS[each], 5) for each in designs]
    keys = ["statistic", "layer", "check"]
    first, *rest = (each.set_index(keys) for each in tables)
    for each in rest:
        first = first.add(each, fill_value=0)
    assert first.given.max() >= 20
    assert broken(first.reset_index(), 0.001).to_dict("records") == []


def test_the_checks_catch_an_interval_that_is_too_narrow_and_a_test_that_is_too_ready():
    def estimates(data):
        found, more = ESTIMATORS["ridge"].estimates(data)
        bad = replace(found["auc"], low=found["auc"].value - 0.01, pvalue=found["auc"].pvalue / 10)
        return found | {"auc": bad}, more

    table = simulate(Estimator(estimates, ESTIMATORS["ridge"].truth), DESIGNS["sixty rows"], 20)
    found = broken(table, 0.001)
    assert (set(found.statistic), set(found.check)) == ({"auc"}, {"covers", "rejects"})


@each_estimator
def test_an_ordinary_design_gets_an_interval(name):
    for design in (each for each in DESIGNS.values() if each.is_ordinary):
        found = numbers(name, design.draw(np.random.default_rng(3)))
        assert all(np.isfinite(each).all() for each in found.values()), design


@each_estimator
def test_the_order_of_the_rows_does_not_count(name):
    data = DESIGNS["unequal groups"].draw(rng := np.random.default_rng(0))
    assert_same(numbers(name, data), numbers(name, data.take(rng.permutation(len(data.ids)))), 1e-5)


@pytest.mark.parametrize(
    "name", [name for name in ESTIMATORS if name not in ("bootstrap", "effects")]
)
@pytest.mark.parametrize(("scale", "dtype"), [(1e19, "f4"), (1e-19, "f4"), (1e150, "f8")])
def test_nor_does_the_scale_of_the_states_or_of_a_quantity(name, scale, dtype):
    data = DESIGNS["groups of four"].draw(np.random.default_rng(0))
    scaled = data._replace(
        states=(scale * data.states).astype(dtype), quantity=1.7e9 + 1e3 * data.quantity
    )
    assert_same(numbers(name, data), numbers(name, scaled), 1e-3)
