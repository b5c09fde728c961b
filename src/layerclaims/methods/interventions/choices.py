"""The choices that an experiment rests on: its heads, or the direction of a probe."""

from layerclaims.methods.interventions.specs import Procedure
from layerclaims.methods.probing.design import Design
from layerclaims.stats.choices import Choice, RowSet


def of_heads(rows: RowSet) -> Choice:
    return Choice("the heads were chosen", rows)


def of_probe(design: Design, how: Procedure) -> list[Choice]:
    """List the choice of a probe's direction, if its training rows would bias this experiment.

    Along a probe's direction, each training row's state leans towards that row's own label, even
    if the labels are noise. An ablation removes that lean, so it moves every row's answer in a
    consistent way. Steering adds the same vector to every row, and a metric with no answer knows
    nothing of the labels, so neither is biased in this way.
    """
    if how.method != "ablate" or not how.answer:
        return []
    training_rows = design.training_units
    rows = RowSet(training_rows.texts, groups=training_rows.groups)
    return [Choice("the probe was fitted", rows)]
