"""The methods text is true of the run, and can be read without the registration."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from support import start

from layerclaims.methods.catalogue import SPECS
from layerclaims.methods.interventions.effects.estimation import MeanEstimator
from layerclaims.methods.interventions.effects.scales import Scale
from layerclaims.projects.locking import lock
from layerclaims.stats import resampling
from layerclaims.stats.estimate import Estimate, search
from layerclaims.stats.interval_methods import interval_methods
from layerclaims.stats.sample import Sample

# The intervals


def means(sample, values, scale=None):
    estimator = MeanEstimator(sample, values, scale or Scale())
    return search.with_simultaneous(estimator.estimate, estimator.simultaneous)


def shares(sample, values):
    return means(sample, (values > 3).astype(float), Scale(limits=(0, 1), is_counted=True))


def from_influences(sample, values):
    mean = values.mean(axis=0)
    return sample.of_influence(mean, (values - mean).T / len(values))


# Each statistic of 200 rows and 12 cells, with words that the description of its interval holds.
STATISTICS = {
    "mean": (lambda s, v: means(s, v)[0], "Student's t"),
    "scaled mean": (lambda s, v: 2 - 3 * means(s, v)[0], "Student's t"),
    "stacked means": (lambda s, v: Estimate.stack(list(means(s, v)))[1], "Student's t"),
    "best of a slice": (lambda s, v: means(s, v)[:4].max(), "Student's t"),
    "ratio": (lambda s, v: means(s, v)[0] / means(s, v)[1], "percentile bootstrap"),
    "best of the grid": (lambda s, v: means(s, v).max(), "Westfall"),
    "picked": (lambda s, v: means(s, v).allowing_for_search()[3], "Westfall"),
    "share": (lambda s, v: shares(s, v)[0], "Gaffke"),
    "best share": (lambda s, v: shares(s, v).max(), "Gaffke"),
    "ratio of shares": (lambda s, v: shares(s, v)[0] / shares(s, v)[1], "percentile bootstrap"),
    "influence": (lambda s, v: np.exp(from_influences(s, v)[0]), "influence function"),
    "difference": (lambda s, v: from_influences(s, v)[0] - from_influences(s, v)[1], "MOVER"),
    "bootstrap": (
        lambda s, v: s.estimate(lambda weights: resampling.mean(v[:, 0], weights) ** 3),
        "percentile bootstrap",
    ),
}


@pytest.mark.parametrize("name", STATISTICS)
def test_resamples_are_reported_exactly_where_their_seed_moves_the_interval(name):
    statistic, words = STATISTICS[name]
    rng = np.random.default_rng(0)
    values = 3 + rng.standard_normal((200, 12)) + rng.standard_normal((200, 1))
    sample = Sample(("data",), "rows", rows=200, resamples=300, seed=7)
    estimate = statistic(sample, values)
    ends = set()
    for seed in range(6):
        other = statistic(replace(sample, seed=seed), values)
        ends.add((float(other.low), float(other.high)))

    (method,) = interval_methods(estimate)
    assert method.resampling == ((300, 7) if len(ends) > 1 else None)
    assert words in method.method
    assert (method.units, method.noun) == (200, "rows")


def test_a_run_gives_the_resamples_that_its_test_drew(project):
    project.edit(
        "from layerclaims import magnitudes",
        "import numpy as np\nfrom layerclaims.stats.sample import Sample\n"
        "sample = Sample(('own',), 'rows', rows=9, resamples=50, seed=3)\n"
        "values = np.arange(9.0)",
        project.tests,
    )
    project.edit("magnitudes.scaling(model).exponent[layer]", "STATISTIC", project.tests)
    student = "sample.of_influence(values.mean(), (values - 4) / 9)"
    project.edit("STATISTIC", student, project.tests)
    project.run("--claims-record")
    methods = (project.latest / "methods.md").read_text()
    assert "Student's t" in methods
    assert not re.search("resampl|draws|bootstrap|seed", methods)

    project.edit(student, "sample.of_columns(np.median, values)", project.tests)
    project.run("--claims-record")
    assert "50 resamples with the seed 3" in (project.latest / "methods.md").read_text()


def test_a_partial_run_says_how_many_claims_it_evaluated(project):
    lock(project.study, None)
    project.run("-k", "grows")
    assert "We evaluated 1 of its 2 claims" in (project.latest / "methods.md").read_text()


# The experiments. Every column's name starts with "col_", and so is easy to find in the text.

ROWS = "col_text,col_source,col_right,col_wrong,col_group,col_word,col_label,part\n" + "".join(
    f"The cat{row} is,The dog{row} is, in, out,g{row // 2},cat{row},{row % 2},{'ab'[row // 12]}\n"
    for row in range(24)
)
STUDY = """\
format = 2
title = "Tiny"
cohorts.tiny.models = ["a"]
claims.it = { statement = "It holds.", status = "post hoc", criterion = { above = 0 } }
analysis.seed = 11
[stimuli]
kind = "texts"
"""
ANSWER = {"answer": "col_right"}
PAIR = ANSWER | {"source": "col_source", "foil": "col_wrong"}
DIRECTION = {"direction": "direction.npy", "layer": -2}
EDIT = {"site": "mlp", "block": 1, "function": "own.py:halve"}
# For each experiment, its keys and what the text must say of it.
EXPERIMENTS = [
    ("score", {"metric": "loss"}, ["with no edit", "of the tokens of the prompt itself"]),
    ("lens", {"metric": "kl"}, ["logit lens", "at the end of the prompt"]),
    ("attention", {"to": 0, "blocks": -1}, ["in the last block, from the last token to token 0"]),
    (
        "patch",
        PAIR | {"site": "mlp", "at": [-2, "last"], "group": "col_group"},
        [
            "2 places in turn (token 2 from the end and the last token)",
            "its value in the run on the source prompt",
            "the log-probability of the correct answer less that of the foil",
            "the 24 rows of the file rows.csv, in 12 groups",
        ],
    ),
    (
        "patch",
        PAIR | {"heads": ["1.2"], "draws": 9, "direct": True, "alternative": "less"},
        ["head 1.2", "both the total effect and", "from the lowest) among those of 9", "seed 11"],
    ),
    (
        "ablate",
        ANSWER | {"using": "resample", "within": "col_group", "group": "col_group"},
        ["drawn at random from the prompts of the row's own group", "seed 11"],
    ),
    (
        "ablate",
        ANSWER | DIRECTION | {"draws": 0},
        ["the component along a direction", "its mean over the prompts of all the rows"],
    ),
    ("trace", ANSWER | {"subject": "col_word", "noise": 2}, ["noise of 2 times", "seed 11"]),
    (
        "steer",
        ANSWER | DIRECTION | {"scale": [-1, 2.5], "draws": 5},
        ["multiplied by -1 and 2.5", "5 random directions", "seed 11"],
    ),
    (
        "intervene",
        ANSWER | {"conditions": {"halved": [EDIT]}},
        ["function “halve” edited the MLP output in block 1, at every position"],
    ),
    ("eap", PAIR, ["edge attribution patching (Syed"]),
    ("eap-ig", PAIR | {"steps": 3, "only": {"part": "a"}}, ["in 3 steps", "the 12 rows"]),
    ("path_patch", PAIR | {"to": ["a1.h0<k>", "m1"]}, ["key of head 1.0 and the MLP of block 1"]),
    (
        "faithfulness",
        PAIR | {"circuit": ["input->logits"], "draws": 0, "necessity": True},
        ["circuit of 1 edge", "knocked the circuit out"],
    ),
    (
        "generate",
        {"temperature": 0.7, "top_p": 0.9, "conditions": {"polite": {"instruction": "Be kind."}}},
        ["temperature of 0.7 with a top-p of 0.9", "instruction “Be kind”", "seed 11"],
    ),
    (
        "steer-replies",
        DIRECTION | {"draws": 0, "score": "own.py:halve", "max_new_tokens": 8},
        ["up to 8 tokens", "greedy", "function “halve” gives a reply"],
    ),
]


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_toml(entry)}" for key, entry in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    return json.dumps(value)


def methods_of(folder, stimuli):
    """Return the description of a study with these further lines under `stimuli`."""
    np.save(folder / "direction.npy", np.ones(4))
    files = {"rows.csv": ROWS, "own.py": "def halve(states):\n    return states / 2\n"}
    return start(folder, STUDY + stimuli, files).study.kind.describe().methods


def experiment(name, method, keys):
    table = {"method": method, "file": "rows.csv", "text": "col_text"} | keys
    return f"experiments.{name} = {as_toml(table)}\n"


def test_every_method_is_tried_here():
    assert {method for method, _, _ in EXPERIMENTS} == set(SPECS)


@pytest.mark.parametrize(("method", "keys", "phrases"), EXPERIMENTS)
def test_an_experiment_is_described_in_its_own_terms(tmp_path, method, keys, phrases):
    text = methods_of(tmp_path, experiment("col_name", method, keys))
    assert [phrase for phrase in phrases if phrase not in text] == []
    assert "col_" not in text
    assert ("seed" in text) == ("seed 11" in phrases)


def test_experiments_refer_to_each_other_by_number(tmp_path):
    chosen = {"heads": {"of": "col_sweep", "top": 2}, "only": {"part": "b"}, "bos": False}
    swapped = PAIR | {"text": "col_source", "source": "col_text", "only": {"part": "a"}}
    text = methods_of(
        tmp_path,
        experiment("col_sweep", "patch", PAIR | {"site": "heads", "only": {"part": "a"}})
        + experiment("col_test", "ablate", ANSWER | chosen)
        + experiment("col_back", "patch", swapped),
    )
    _, second, third, closing = text.split("\n\n")
    assert "the 2 heads with the highest value in experiment 1" in second
    assert "Here we added no start token" in second
    assert "the rows of experiment 1, whose source prompts are its prompts" in third
    assert "except where stated" in closing
    assert "col_" not in text


def test_the_registrations_terms_say_what_a_column_holds(tmp_path):
    text = methods_of(
        tmp_path,
        'sets.own = { file = "rows.csv", text = "col_text", group = "col_group" }\n'
        'probes.p = { set = "own", label = "col_label", folds = 3, permutations = 19 }\n'
        + experiment("e", "patch", PAIR | {"at": "col_word.last", "source_at": "last"})
        + '[report.terms]\ncol_label = "Whether the noun is alive."\ncol_word = "The subject."\n'
        'col_source = "The same sentence with another noun."',
    )
    assert "to predict whether the noun is alive. It was scored by 3-fold cross-validation" in text
    assert "the last token of a word that is marked in each prompt (the subject)" in text
    assert "source prompt (the same sentence with another noun)" in text
    assert "col_" not in text
