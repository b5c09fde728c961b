"""The choices that an experiment rests on: its heads, or the direction of a probe."""

from layerclaims.methods.interventions.spec import ExperimentSpec
from layerclaims.methods.probing.design import ProbeDesign
from layerclaims.stats.choices import Choice, RowSet


def of_heads(rows: RowSet) -> Choice:
    """Record that some heads were chosen on these rows."""
    return Choice("the heads were chosen", rows)


def of_probe(design: ProbeDesign, spec: ExperimentSpec) -> list[Choice]:
    """List the choice of a probe's direction, if its training rows would bias this experiment."""
    if not spec.is_biased_by_training_rows:
        return []
    training_rows = design.training_units
    rows = RowSet(training_rows.texts, groups=training_rows.groups)
    return [Choice("the probe was fitted", rows)]
