"""Draft the study that would measure the geometry of a notebook's states again."""

from dataclasses import replace

from layerclaims.datasets.frames import TableLike
from layerclaims.methods.reading.inputs import NotebookInputs
from layerclaims.methods.reading.states import HiddenStates
from layerclaims.methods.texts.drafts import MAIN_SET, Draft, DraftSet, on_new_rows


def draft(inputs: NotebookInputs, seed: int, metric: str, rows: TableLike | None) -> Draft:
    """Draft a study of one statistic, on the notebook's own rows or on new `rows`."""
    if rows is not None:
        inputs = on_new_rows(inputs, rows)
    draft_set = _draft_set(inputs.states)
    if metric in ("participation_ratio", "intrinsic_dimension"):
        draft_set.keys["dimension"] = True
    return Draft(
        sets={MAIN_SET: draft_set},
        probes={},
        seed=seed,
        quantity=f"the {metric.replace('_', ' ')}",
        statistic=f"texts.geometry(model).{metric}",
        units=inputs.states.units,
    )


def _draft_set(states: HiddenStates) -> DraftSet:
    """Lay out the rows. If they are all the tokens of some texts, list each text only once."""
    source, units = states.source, states.units
    if source is None or not source.model or not source.layout.every_token:
        return DraftSet.of(states)
    has_all_tokens = units.texts is source.texts  # Picking some rows makes a new list of texts.
    if not has_all_tokens or source.first_states is None:
        return DraftSet.of(states)
    if units.groups:
        units = replace(units, groups=units.names)
    draft_set = DraftSet.of(replace(states, units=units.take(source.first_states)))
    draft_set.keys["every_token"] = True
    return draft_set
