"""Time a claims run at each stated limit of size, and at a tenth of that limit.

The states are synthetic, and have MiniLM's shape.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common import LAYERCLAIMS, PYTEST, chosen_parts, run

LAYERS = 7
WIDTH = 384
TEMPLATES = [f"{number} {{N}}" for number in range(5)]
REGISTRATION = 'format = 2\ntitle = "Growth"\ncohorts.all.models = ["a"]\n'
CLAIM = '[claims.{}]\nstatement = "s"\nstatus = "post hoc"\ncriterion.above = -9\n'
TEST = """
import pytest
from layerclaims import magnitudes, pairs

@pytest.mark.claim(*{claim_ids})
def test_it(claim, model):
    claim.check({statistic})
"""
EXPONENTS = "magnitudes.scaling(model).exponent[1] + magnitudes.mean_exponent(model)"


@dataclass(frozen=True)
class Design:
    """A study to time."""

    stimuli: str  # the part of the registration that describes them
    text_count: int
    statistic: str  # the expression that each claim checks
    claim_count: int = 1


def templated_stimuli(value_count, keep):
    return f"""
layers.primary = "all"
[stimuli]
kind = "templates"
keep = "{keep}"
values = {list(range(1, value_count + 1))}
templates = {TEMPLATES}
"""


def values(_folder, count):
    """Design a study of many values, whose fixture keeps only the distances within each."""
    return Design(templated_stimuli(count, "within-value"), len(TEMPLATES) * count, EXPONENTS)


def values_across(_folder, count):
    """Design a study of many values, whose fixture also allows a projection across them."""
    statistic = f'{EXPONENTS} + magnitudes.mean_exponent(model, measure="proj")'
    return Design(templated_stimuli(count, "all"), len(TEMPLATES) * count, statistic)


def pairs(folder, count):
    """Write many pairs of sentences, in groups of five, and design a study of them."""
    lines = ["first,second,score,topic"]
    for row in range(count):
        lines.append(f"first {row},second {row},{row % 6},{row // 5}")
    (folder / "pairs.csv").write_text("\n".join(lines))
    stimuli = '[stimuli]\nkind = "pairs"\nsets.own = { file = "pairs.csv", group = "topic" }\n'
    statistic = (
        "pairs.quality(model) + pairs.score_correlation(model)[1] + pairs.mean_cosine(model)[1]"
    )
    return Design(stimuli, 2 * count, statistic)


def claims(_folder, count):
    """Design a study of many claims, each of which costs nothing to compute."""
    return Design(templated_stimuli(5, "all"), len(TEMPLATES) * 5, "1", claim_count=count)


def cost_of_claims(make_design, count):
    """Write a project of this size and import its states. Return the Cost of judging it."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        design = make_design(folder, count)
        claim_ids = [f"c{number}" for number in range(design.claim_count)]
        registration = REGISTRATION + design.stimuli + "".join(map(CLAIM.format, claim_ids))
        (folder / "preregistration").mkdir()
        (folder / "preregistration/growth.toml").write_text(registration)
        test = TEST.format(claim_ids=claim_ids, statistic=design.statistic)
        (folder / "test_growth.py").write_text(test)

        shape = (design.text_count, LAYERS, WIDTH)
        np.save(folder / "a.npy", np.random.default_rng(0).standard_normal(shape, np.float32))
        run([*LAYERCLAIMS, "import", "growth", "a.npy", "--model", "a"], cwd=folder)
        return run([*PYTEST, "--claims-gate"], cwd=folder)


LIMITS = {values: 10_000, values_across: 10_000, pairs: 100_000, claims: 20_000}

for make_design in chosen_parts(LIMITS):
    limit = LIMITS[make_design]
    small = cost_of_claims(make_design, limit // 10)
    large = cost_of_claims(make_design, limit)
    print(
        f"{make_design.__name__}: {limit // 10:,} take {small.seconds:.0f} s, and {limit:,} take "
        f"{large.seconds / small.seconds:.1f} times as long, in {large.gigabytes:.2f} GB "
        f"({large.private_gigabytes:.2f} GB without mapped files).",
        flush=True,
    )
