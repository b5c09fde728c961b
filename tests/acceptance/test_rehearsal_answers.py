"""A rehearsal gives every claim its power, doubts the unsound ones only, and shows a test's errors.

Each study is rehearsed once, through the command line, with no model. Expected powers come from the
noncentral t distribution and from the binomial one.
"""

import json
import re
from dataclasses import dataclass

import numpy as np
import pytest
from commands import run_module
from scipy import optimize, stats

DOUBT = "cannot be trusted as written"
POWER = "supported four times in five"
ROWS = 30


@dataclass(frozen=True)
class Design:
    """A claim, the statistic that its test checks, and what its line must say."""

    criterion: str
    statistic: str
    says: str = POWER
    keys: str = ""


def prompts(first, count):
    for number in range(first, first + count):
        yield {
            "text": f"The thing{number} near the door",
            "other": f"The things{number} near the door",
            "answer": " are",
            "foil": " is",
            "label": number % 2,
        }


def experiment(name, method, keys="", file="rows"):
    table = f'[stimuli.experiments.{name}]\nmethod = "{method}"\nfile = "{file}.jsonl"\n'
    return table + keys.replace("; ", "\n") + "\n"


VERBS = 'answer = "answer"; foil = "foil"'
PATCH = f'source = "other"; {VERBS}'
STEER = f'{VERBS}; direction = "direction.json"; layer = 2'
TOP_HEADS = 'heads = { of = "heads", top = 3 }'
EXPERIMENTS = "".join(
    [
        experiment("map", "patch", f'{PATCH}; at = "each"'),
        experiment("heads", "patch", f'{PATCH}; site = "heads"'),
        experiment("fresh", "patch", f"{PATCH}; {TOP_HEADS}", file="fresh"),
        experiment("mlps", "ablate", f'{VERBS}; site = "mlp"'),
        experiment("zeroed", "ablate", f'{VERBS}; site = "mlp"; using = "zero"'),
        experiment("right", "ablate", 'answer = "answer"; metric = "accuracy"; site = "mlp"'),
        experiment("kl", "ablate", 'metric = "kl"; heads = ["1.1", "2.2"]'),
        experiment("kept", "ablate", 'answer = "answer"; heads = ["1.1"]; draws = 0'),
        experiment("steered", "steer", STEER),
        experiment("few", "steer", f"{STEER}; draws = 5"),
        experiment("scored", "score", VERBS),
        experiment("loss", "score", 'metric = "loss"'),
        experiment("accuracy", "score", 'answer = "answer"; metric = "accuracy"'),
        experiment("lens", "lens", VERBS),
        experiment("looks", "attention", 'to = "first"'),
    ]
)
OUT_OF_REACH = "out of reach"
CONTRAST = "run('mlps').effect[3] - run('mlps').effect[0]"
SOUND_EXPERIMENTS = {
    "restored": Design("above = 0.5", "run('map').restored[3, -1]"),
    "impossible": Design("above = 5", "run('map').restored[3, -1]", OUT_OF_REACH),
    "patch": Design("above = 0", "run('map').effect[3, -1]"),
    "far": Design("above = 6", "run('map').effect[3, -1]"),
    "negative": Design("below = 0", "run('mlps').effect[1]"),
    "range": Design("between = [1, 3]", "run('mlps').effect[1]"),
    "narrow": Design("between = [1, 1.2]", "run('mlps').effect[1]", "too imprecise"),
    "not-zero": Design("excludes = 0", "run('mlps').effect[1]"),
    "abs": Design("above = 0", "abs(run('mlps').effect[1])"),
    "abs-bound": Design("above = 0.5", "abs(run('mlps').effect[1])"),
    "square": Design("above = 0", "run('mlps').effect[1] ** 2"),
    "absolute": Design("above = 0, absolute = true", "run('mlps').effect[1]"),
    "abs-contrast": Design("above = 0", f"abs({CONTRAST})", "cannot tell"),
    "small-square": Design("below = 1", "run('mlps').effect[1] ** 2", "cannot tell"),
    "small-kl": Design("below = 1", "run('kl').effect"),
    "t-test": Design("p_below = 0.05", "run('mlps').effect[1]"),
    "contrast": Design("above = 0", CONTRAST),
    "two-ways": Design("above = 0", "run('zeroed').effect[1] - run('mlps').effect[1]"),
    "impossible-contrast": Design(
        "above = 5", "run('map').restored[3, -1] - run('map').restored[0, -1]", OUT_OF_REACH
    ),
    "largest": Design("above = 0", "run('heads').largest"),
    "smallest": Design("below = 0", "run('heads').smallest"),
    "every-head": Design("above = 0", "run('heads').smallest"),
    "top": Design("above = 0.5", "run('heads').top(3) / run('heads').gap"),
    "fresh-rows": Design("above = 0, p_below = 0.05", "run('fresh').effect"),
    "chosen-elsewhere": Design("above = 0", "run('mlps').effect[best(run('heads').effect[:, 0])]"),
    "worst-cell": Design("above = 0", "run('mlps').effect[best(-run('mlps').effect)]"),
    "corrected": Design("above = 0", "run('mlps').simultaneous[best(run('mlps').effect)]"),
    "steer": Design("above = 0, p_below = 0.05", "run('steered').effect"),
    "steer-down": Design("below = 0, p_below = 0.05", "run('steered').effect"),
    "few-draws": Design("p_below = 0.05", "run('few').effect", "too few draws"),
    "kl": Design("above = 0, p_below = 0.05", "run('kl').effect"),
    "score": Design("above = 0", "run('scored').mean"),
    "accuracy": Design("above = 0.5", "run('accuracy').mean"),
    "over-one": Design("above = 1.5", "run('accuracy').mean", OUT_OF_REACH),
    "lens": Design("above = 0", "run('lens').mean[-1]"),
    "rises": Design('order = "increasing"', "run('lens').mean[1:4]"),
    "attention": Design("above = 0.5", "run('looks').largest"),
    "small": Design("below = 1", "run('mlps').effect[1]"),
    "equivalent": Design("equivalent = { margin = 1 }", "run('mlps').effect[1]"),
    "harmless": Design("above = -1", "run('mlps').effect[1]"),
    "harmless-contrast": Design("above = -1", CONTRAST),
    "stays-right": Design("above = -0.3", "run('right').effect[1]"),
    "little-restored": Design("below = 0.3", "run('map').restored[0, -1]"),
    "low-loss": Design("below = 5", "run('loss').mean"),
    "high-loss": Design("above = 3", "run('loss').mean"),
    "level": Design("above = -10", "run('kept').mean"),
    "no-worse": Design(
        "above = -0.4", "run('accuracy').mean - texts.experiment(model.baseline, 'accuracy').mean"
    ),
    "control": Design("above = -9", "run('mlps').effect[0]", keys='control_for = "patch"'),
}
UNSOUND_EXPERIMENTS = {
    "argmax": Design("above = 0", "run('mlps').effect[best(run('mlps').effect)]"),
    "argmin": Design("below = 0", "run('mlps').effect[best(-run('mlps').effect)]"),
    "argmax-restored": Design(
        "above = 0.5", "run('map').restored[best(run('map').effect[:, -1]), -1]"
    ),
    "cells": Design("above = 0", "run('heads').effect[head(run('heads').cells(1)[0])]"),
    "by-row": Design(
        "above = 0",
        "run('heads').mean_of(run('heads').change[:, *head(run('heads').cells(1)[0])])",
    ),
    "other-method": Design("above = 0", "run('zeroed').effect[best(run('mlps').effect)]"),
    "coin-flip": Design("above = 0, interval = false", "run('mlps').effect[1]"),
    "plain-number": Design("above = 0", "float(run('heads').effect.value.max())"),
    "no-margin": Design("above = -10", "run('mlps').effect[1]"),
    "any-restored": Design("below = 5", "run('map').restored[3, -1]"),
    "any-kl": Design("above = 0", "run('kl').effect"),
    "constant": Design("above = 0", "1.0"),
}

PROBES = """
[stimuli.sets.own]
file = "labelled.jsonl"
[stimuli.probes.p]
set = "own"
label = "label"
penalty = 10
permutations = 0
"""
SOUND_PROBES = {
    "readable": Design("above = 0.5", "auc()[-1]"),
    "impossible": Design("above = 1.5", "auc()[-1]", OUT_OF_REACH),
    "deeper": Design("above = 0", "auc()[-1] - auc()[0]"),
    "range": Design("between = [0.5, 0.99]", "auc()[-1]"),
    "absent": Design("below = 0.8", "auc()[-1]"),
    "at-chance": Design("equivalent = { to = 0.5, margin = 0.3 }", "auc()[-1]"),
    "early-is-enough": Design("above = -0.3", "auc()[2] - auc()[-1]"),
    "best": Design("above = 0.5", "auc().max()"),
    "greater": Design("above = 0.5", "max(auc())"),
    "plain": Design("above = 0.8", "auc().value[-1]"),
    "plain-low": Design("below = 0.8", "auc().value[-1]"),
    "peak": Design("peak = 2, within = 1, interval = false", "auc()", "place of a peak"),
    "shape": Design("below = 0.5", "texts.anisotropy(model)[-1]", "power is unknown"),
}
UNSOUND_PROBES = {
    "argmax": Design("above = 0.5", "auc()[best(auc())]"),
    "argmax-high": Design("above = 0.8", "auc()[best(auc())]"),
    "plain-under-chance": Design("above = 0.2", "auc().value[-1]"),
    "plain-best": Design("above = 0.55, interval = false", "auc().value.max()"),
    "under-chance": Design("above = 0.2", "auc()[-1]"),
    "coin-flip": Design("above = 0.5, interval = false", "auc()[-1]"),
}

HELPERS = """import numpy as np
import pytest
from layerclaims import texts

def best(estimate):
    return int(np.argmax(estimate.value))

def head(name):
    return tuple(map(int, name.split(".")))
"""
TEST = """
@pytest.mark.claim("{name}")
def test_{number}(claim, model):
    run = lambda name: texts.experiment(model, name)
    auc = lambda: texts.probe(model, "p", "auc")
    claim.check({statistic})
"""


def write_study(folder, stimuli, designs):
    registration = f'format = 2\ntitle = "T"\n[stimuli]\nkind = "texts"\n{stimuli}\n'
    registration += '[cohorts.one]\nmodels = ["absent"]\n[models.absent]\nblocks = 4\n'
    registration += 'baseline = "older"\n[models.older]\nblocks = 4\n'
    tests = HELPERS
    for number, (name, design) in enumerate(designs.items()):
        registration += f'[claims.{name}]\nstatement = "S"\nstatus = "registered"\n'
        registration += f"criterion = {{ {design.criterion} }}\n{design.keys}\n"
        tests += TEST.format(name=name, number=number, statistic=design.statistic)
    files = {
        "preregistration/study.toml": registration,
        "tests/claims/test_study.py": tests,
        "rows.jsonl": "\n".join(map(json.dumps, prompts(0, ROWS))),
        "fresh.jsonl": "\n".join(map(json.dumps, prompts(ROWS, ROWS))),
        "labelled.jsonl": "\n".join(map(json.dumps, prompts(0, 100))),
        "direction.json": "[1, 0, 0, 0]",
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content, encoding="utf-8")


def layerclaims(folder, *arguments):
    done = run_module("layerclaims", *arguments, cwd=folder)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def rehearse(folder, stimuli, designs, *options):
    """Return the exit status, and each claim's line."""
    write_study(folder, stimuli, designs)
    done = layerclaims(folder, "rehearse", "study", "--width", "8", *options)
    lines = dict(line.split(": ", 1) for line in done.stdout.splitlines())
    assert list(lines) == list(designs), done.stderr
    return done.returncode, lines


@pytest.fixture(scope="module")
def experiments(tmp_path_factory):
    return rehearse(
        tmp_path_factory.mktemp("sound"), EXPERIMENTS, SOUND_EXPERIMENTS, "--count", "24"
    )


@pytest.fixture(scope="module")
def probes(tmp_path_factory):
    return rehearse(
        tmp_path_factory.mktemp("probes"),
        PROBES,
        SOUND_PROBES | prefixed(UNSOUND_PROBES),
        "--count",
        "24",
    )


def prefixed(designs):
    return {f"unsound-{name}": design for name, design in designs.items()}


def powered_values(line):
    sentence = line.partition("true value is")[2].partition(". ")[0]
    return [float(number) for number in re.findall(r"-?\d+(?:\.\d+)?", sentence)]


def effect_for_a_t_test(tries=1):
    """The mean that a t-test of rows with a standard deviation of 1 detects four times in five."""
    critical = stats.t.ppf(1 - 0.025 / tries, ROWS - 1)

    def power(mean):
        return stats.nct.sf(critical, ROWS - 1, mean * np.sqrt(ROWS))

    return optimize.brentq(lambda mean: power(mean) - 0.8, 0, 2)


@pytest.mark.parametrize("name", SOUND_EXPERIMENTS)
def test_a_sound_claim_about_an_experiment_gets_an_answer_and_no_doubt(experiments, name):
    _, lines = experiments
    assert DOUBT not in lines[name]
    assert SOUND_EXPERIMENTS[name].says in lines[name]


def test_sound_claims_exit_with_status_0(experiments):
    status, _ = experiments
    assert status == 0


@pytest.mark.parametrize(
    ("name", "bounds", "distances"),
    [
        ("patch", [0], [1]),
        ("far", [6], [1]),
        ("negative", [0], [-1]),
        ("range", [1, 3], [1, -1]),
        ("t-test", [0], [1]),
        ("abs", [0], [1]),
        ("abs-bound", [0.5], [1]),
        ("absolute", [0, 0], [-1, 1]),
        ("score", [0], [1]),
        ("lens", [0], [1]),
        ("small", [1], [-1]),
        ("harmless", [-1], [1]),
        ("low-loss", [5], [-1]),
        ("contrast", [0], [np.sqrt(2)]),  # of two independent cells
        ("restored", [0.5], [1 / 4]),  # of a gap of four standard deviations
    ],
)
def test_the_power_is_that_of_a_t_test(experiments, name, bounds, distances):
    _, lines = experiments
    margins = np.subtract(powered_values(lines[name]), bounds)
    # Two digits of an estimate from 16 to 24 rounds, against an interval that allows for skew.
    assert margins == pytest.approx(np.multiply(distances, effect_for_a_t_test()), rel=0.3)


@pytest.mark.parametrize(("name", "sign"), [("largest", 1), ("smallest", -1)])
def test_the_power_of_a_search_is_that_of_one_cell_under_bonferronis_rule(experiments, name, sign):
    _, lines = experiments
    assert "only one cell has an effect" in lines[name]
    (value,) = powered_values(lines[name])
    # The grid has 4 blocks of 12 heads. Our interval also allows for skew, so it is the longer.
    assert 1 <= sign * value / effect_for_a_t_test(tries=48) < 1.4


@pytest.mark.parametrize("name", ["every-head", "patch"])
def test_a_claim_that_one_cell_cannot_carry_has_the_effect_in_every_cell(experiments, name):
    _, lines = experiments
    assert "only one cell" not in lines[name]


def test_the_power_of_a_square_is_that_of_its_root(experiments):
    _, lines = experiments
    roots = np.sqrt(powered_values(lines["square"]))
    assert roots == pytest.approx([effect_for_a_t_test()], rel=0.3)


def test_the_power_of_an_accuracy_is_the_binomials(experiments):
    _, lines = experiments
    most_by_luck = stats.binom.isf(0.025, ROWS, 0.5)
    exact = optimize.brentq(lambda share: stats.binom.sf(most_by_luck, ROWS, share) - 0.8, 0.5, 1)
    assert powered_values(lines["accuracy"]) == pytest.approx([exact], abs=0.06)


def test_a_line_names_the_noise_of_its_own_experiment_only(experiments):
    _, lines = experiments
    assert lines["score"].endswith(
        "This assumes that the logit difference has a standard deviation of 1 over the rows."
    )


def test_unsound_claims_about_experiments_are_doubted(tmp_path):
    status, lines = rehearse(tmp_path, EXPERIMENTS, UNSOUND_EXPERIMENTS, "--count", "24")
    assert [name for name, line in lines.items() if DOUBT not in line] == []
    assert status == 1


@pytest.mark.parametrize("name", SOUND_PROBES)
def test_a_sound_claim_about_a_probe_gets_an_answer_and_no_doubt(probes, name):
    _, lines = probes
    assert DOUBT not in lines[name]
    assert SOUND_PROBES[name].says in lines[name]


@pytest.mark.parametrize("name", prefixed(UNSOUND_PROBES))
def test_an_unsound_claim_about_a_probe_is_doubted(probes, name):
    status, lines = probes
    assert DOUBT in lines[name]
    assert status == 1


MAP = experiment("map", "patch", f'{PATCH}; at = "each"')


@pytest.mark.parametrize(
    ("statistic", "error"),
    [
        ("{}['missing']", "KeyError: 'missing'"),
        ("texts.experiment(model, 'mop').largest", "unknown experiment 'mop'"),
        ("run('map').effect[40, 1]", "IndexError"),
    ],
)
def test_a_tests_own_error_is_shown_and_nothing_is_locked(tmp_path, statistic, error):
    write_study(tmp_path, MAP, {"broken": Design("above = 0", statistic)})
    source = (tmp_path / "tests/claims/test_study.py").read_text("utf-8").splitlines()
    done = layerclaims(tmp_path, "lock", "study", "--rehearse", "--width", "8")
    assert done.returncode == 1
    assert f"error: tests/claims/test_study.py:{len(source)}: " in done.stderr
    assert error in done.stderr
    assert not (tmp_path / "preregistration/study.lock").exists()


def test_an_import_error_is_shown_with_its_line(tmp_path):
    write_study(tmp_path, MAP, {"broken": Design("above = 0", "run('map').largest")})
    tests = tmp_path / "tests/claims/test_study.py"
    tests.write_text(f"\nimport no_such_module\n{tests.read_text('utf-8')}", encoding="utf-8")
    done = layerclaims(tmp_path, "rehearse", "study", "--width", "8")
    assert done.returncode == 1
    assert "tests/claims/test_study.py:2: ModuleNotFoundError" in done.stderr


def test_an_error_that_only_a_placebo_causes_is_not_the_tests_own(tmp_path):
    designs = {
        # On a placebo no cell is so strong, and the first of none is an IndexError.
        "strong": Design("above = 0", "[c for c in run('map').simultaneous[:, 0] if c > 2][0]"),
        # A tokenizer may well split the five words into more than five tokens.
        "late": Design("above = 0", "run('map').effect[1, 8]"),
    }
    status, lines = rehearse(tmp_path, MAP, designs, "--count", "6")
    assert status == 0
    assert "On 6 of the placebos its test raised an error" in lines["strong"]
    assert POWER in lines["late"]
