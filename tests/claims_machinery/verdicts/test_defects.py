"""The one check before every verdict, and the defaults that keep noise from passing."""

from math import inf, nan

import numpy as np
import pytest
from scipy import stats
from support import Project, planted

from layerclaims import Defect, Estimate, controls
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.verdicts.judging import judge
from layerclaims.stats import resampling
from layerclaims.stats.sample import Sample

RNG = np.random.default_rng(0)
# Between them they accept any number.
CRITERIA = [{"above": 0.5}, {"at_most": 0.5}, {"above": 0.5, "interval": False}, {"p_below": 0.5}]
UNSOUND = {
    "not a finite number": [Estimate(value, pvalue=0.01) for value in (nan, inf, -inf)],
    "does not contain its own value": [
        Estimate(0.028, 0.652, 0.8, pvalue=0.01),
        Estimate(0.1, 0.5, -0.3, pvalue=0.01),
    ],
    "there are 3 groups": [
        controls.bootstrap(np.mean, np.arange(90), groups=np.arange(90) % 3, rng=RNG)
    ],
    "so unequal that they count as": [
        controls.bootstrap(np.mean, np.arange(90), groups=np.arange(90).clip(0, 9), rng=RNG)
    ],
    "it leaks": [Estimate.undefined(Defect("it leaks", "Stop it"))],
}


@pytest.mark.parametrize("criterion", CRITERIA, ids=str)
@pytest.mark.parametrize(
    ("reason", "measured"),
    [(reason, estimate) for reason in UNSOUND for estimate in UNSOUND[reason]],
)
def test_unsound_numbers_get_no_verdict_and_no_value(criterion, reason, measured):
    verdict, numbers, note = judge(Criterion(**criterion), measured)
    assert verdict == "inconclusive"
    assert np.isnan(numbers.value)
    assert note.startswith("Undefined: ")
    assert reason in note


@pytest.mark.parametrize(
    ("criterion", "measured", "reason"),
    [
        ({"above": -1}, controls.bootstrap(np.mean, np.zeros(50), rng=RNG), "has no width"),
        ({"above": -9}, controls.bootstrap(np.mean, np.arange(5), rng=RNG), "an interval needs 6"),
        ({"above": 0}, Estimate(1, se=0.1), "has sampling error, and no interval"),
        ({"above": 0}, Estimate(1, nan, nan), "no interval"),
        ({"above": 0}, Estimate(2, 1, 3) - Estimate(1, 0, 2), "no interval"),
        ({"above": 0}, np.ma.masked_array(1.0, True), "not a finite number"),
        ({"p_below": 0.05}, Estimate(1, pvalue=-1), "its p-value is -1"),
        ({"p_below": 0.05}, Estimate(1, pvalue=nan), "its p-value is undefined"),
    ],
)
def test_what_a_criterion_rests_on_must_be_sound(criterion, measured, reason):
    verdict, _, note = judge(Criterion(**criterion), measured)
    assert verdict == "inconclusive", note
    assert reason in note


def test_a_value_judged_alone_shows_no_interval_without_width():
    zeros = controls.bootstrap(np.mean, np.zeros(50), rng=RNG)
    verdict, numbers, _ = judge(Criterion(below=0.05, interval=False), zeros)
    assert verdict == "supported"
    assert numbers.value == 0
    assert (numbers.low, numbers.high) == (None, None)


@pytest.mark.parametrize(
    ("criterion", "measured", "verdict"),
    [
        ({"above": 0.5}, Estimate(0.544, 0.42, 0.75), "inconclusive"),
        ({"above": 0.5, "interval": False}, Estimate(0.544, 0.42, 0.75), "supported"),
        ({"above": 0.5}, Estimate(0.6, 0.55, 0.75), "supported"),
        ({"above": 0.5}, 0.544, "supported"),
        ({"above": 0, "p_below": 0.05}, Estimate(1, pvalue=0.01), "supported"),
    ],
)
def test_the_interval_decides_where_there_is_one(criterion, measured, verdict):
    assert judge(Criterion(**criterion), measured).verdict == verdict


def test_the_best_of_six_is_held_to_bonferronis_interval_and_p():
    measured = Estimate(3, 2, 4, pvalue=0.01)
    plain_z, bonferroni_z = stats.norm.ppf([0.975, 1 - 0.025 / 6])
    _, widened, _ = judge(Criterion(above=0), measured, chances=6)
    assert widened.low == pytest.approx(3 - bonferroni_z / plain_z)
    _, corrected, _ = judge(Criterion(p_below=0.05), measured, chances=6)
    assert corrected.pvalue == pytest.approx(0.06)


def test_the_largest_of_many_noisy_means_is_seldom_above_zero():
    def best():
        return controls.bootstrap(
            lambda x: x.mean(axis=0), RNG.standard_normal((40, 12)), resamples=100, rng=RNG
        ).max()

    passes = sum(judge(Criterion(above=0), best()).verdict == "supported" for _ in range(100))
    # A sound 95% interval lies above the truth 2.5% of the time. This allows for bad luck.
    assert passes <= stats.binom.ppf(0.999, 100, 0.025)


@pytest.mark.parametrize(
    ("holds", "verdict"),
    [("layers = 1", "inconclusive"), ("layers = 1, adjust = false", "supported")],
)
def test_a_claim_about_some_layer_is_adjusted_for_the_search_unless_it_opts_out(
    project, holds, verdict
):
    project.extend(
        '[claims.some]\nstatement = "."\nstatus = "post hoc"\nlayers = "all"\n'
        f"criterion = {{ above = 0 }}\nholds = {{ {holds} }}",
        "from layerclaims import Estimate\n"
        "@pytest.mark.claim('some')\ndef test_some(claim, layer):\n"
        "    claim.check(Estimate(1, 0.1, 1.9) - 1 * bool(layer))",
    )
    project.run("-k", "some")
    assert project.verdicts("some") == [verdict]


@pytest.mark.parametrize(
    "body",
    [
        "raise Defect('it leaks', 'Stop it')",
        "claim.check(float('inf'))",
        "claim.check(Estimate(1, 2, 3))",
    ],
)
def test_undefined_in_a_users_test_never_satisfies_must_hold(project, body):
    project.extend(
        '[claims.own]\nstatement = "."\nstatus = "post hoc"\nmust_hold = true\n'
        "criterion = { above = 0 }",
        "from layerclaims import Defect, Estimate\n"
        f"@pytest.mark.claim('own')\ndef test_own(claim):\n    {body}",
    )
    project.run("--claims-record")
    result = project.run("--claims-gate")
    assert result.ret == 1
    assert project.verdicts("own") == ["inconclusive"]
    result.stdout.fnmatch_lines(["*Undefined: *", "*must hold, and is inconclusive*"])


def test_a_defect_of_the_evidence_undoes_a_test_that_never_reads_it(project, monkeypatch):
    project.tests.write_text(
        "import pytest\n@pytest.mark.claim('grows', 'falls')\n"
        "def test_it(claim, layer):\n    claim.check(1)"
    )
    defect = Defect("it is cut off", "Mend it")
    monkeypatch.setattr(type(project.study.kind), "inspect", lambda *_: [defect])
    project.run()
    assert {cell["verdict"] for cell in project.cells()} == {"inconclusive"}


@pytest.mark.parametrize("queries", [30, 100, 400])
def test_where_no_query_differs_the_bound_is_clopper_and_pearsons(queries):
    scores = RNG.uniform(size=queries)
    sample = Sample(("q",), "", queries, 2000, 0)
    score = sample.estimate(lambda weights: resampling.mean(scores, weights), limits=(0, 1))
    # The largest share of queries that could differ, although none in the sample did.
    unseen = stats.binomtest(0, queries).proportion_ci().high
    assert -1.3 * unseen < (score - score).low <= -0.99 * unseen
    verdict = judge(Criterion(above=-0.02), score - score).verdict
    assert verdict == ("supported" if unseen < 0.02 else "inconclusive")


@pytest.mark.parametrize(("queries", "share"), [(30, 0.05), (100, 0.021)])
def test_a_candidate_that_fails_a_few_queries_seldom_passes(queries, share):
    """The chance is exact: a sum over the number of failures that the sample shows."""
    sample = Sample(("q",), "", queries, 2000, 0)

    def score(failures):
        scores = (np.arange(queries) >= failures).astype(float)
        return sample.estimate(lambda weights: resampling.mean(scores, weights), limits=(0, 1))

    passing = [k for k in range(queries) if (score(k) - score(0)).low > -share]
    assert stats.binom.pmf(passing, queries, share).sum() <= 0.025


def test_a_layer_that_does_not_vary_has_no_exponent(tmp_path):
    from layerclaims import magnitudes

    states = planted(0.5)
    states[:, :, 0] = states[:, :1, 0]
    exponent = magnitudes.scaling(Project(tmp_path).add("a", states)).exponent
    assert "Leave out the layer" in judge(Criterion(below=1), exponent[0]).note
    assert judge(Criterion(below=1), exponent[1]).verdict == "supported"


def test_a_ratio_has_no_interval_if_its_denominator_may_be_zero():
    ones = controls.bootstrap(np.mean, np.linspace(0.9, 1.1, 50), rng=RNG)
    nearly_zero = controls.bootstrap(np.mean, np.linspace(-1, 1.2, 50), rng=RNG)  # 0.1 ± 0.18
    for ratio in (ones / nearly_zero, 1 / nearly_zero):
        verdict, _, note = judge(Criterion(below=1e6), ratio)
        assert verdict == "inconclusive"
        assert "denominator holds zero" in note
    assert judge(Criterion(below=1), nearly_zero / ones).verdict == "supported"
