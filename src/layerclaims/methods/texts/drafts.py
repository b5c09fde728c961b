"""The draft of a study that would compute a notebook's result again.

`register` asks any `Registrable` result for its `Draft`, and adds the claim and the models. Each
method drafts its own results, in its own folder. This module has what they share.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np

from layerclaims._words import key_for_repeats
from layerclaims.datasets import conversations, frames
from layerclaims.datasets.frames import TableLike
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.reading.inputs import NotebookInputs
from layerclaims.methods.reading.states import HiddenStates
from layerclaims.stats.units import Units

if TYPE_CHECKING:  # A probe of a bare array should not have to load the machinery of studies.
    from layerclaims.methods.reading.source import ReadSettings

# An entry of each axis of an experiment's grid, such as "9.9" or (8, "last").
Cell: TypeAlias = str | int | Sequence[str | int]
Columns = dict[str, Sequence[Any]]  # a table, as the values under each column's name

MAIN_SET = "rows"  # the name of a drafted study's set
ALREADY_IN_A_STUDY = "This result is a study's already. Add the claim to that study's registration."


@dataclass(frozen=True)
class DraftSet:
    """One set of a drafted study.

    Attributes
    ----------
    states
        The notebook's states of its rows. For new rows, only the texts and groups are theirs.
    columns
        The columns of its data file, by name.
    keys
        Its table in the registration, apart from the `file`.
    """

    states: HiddenStates
    columns: Columns
    keys: dict[str, object]

    @classmethod
    def of(cls, states: HiddenStates, extra_columns: Columns | None = None) -> Self:
        """Lay out the states' texts, targets and groups, followed by any other columns."""
        units = states.units
        columns: Columns = {"text": list(map(conversations.as_cell, units.texts))}
        keys: dict[str, object] = {"text": "text"}
        if units.spans and any(map(conversations.is_transcript, units.texts)):
            columns["target"] = units.words or []  # Messages have no offsets of characters.
            keys["target"] = "target"
        elif units.spans:
            spans = [span for span in units.spans if span]
            columns["start"] = [start for start, _ in spans]
            columns["end"] = [end for _, end in spans]
            keys["span"] = ["start", "end"]
            if states.source and states.source.spill:
                keys["spill"] = True
            else:
                columns["target"] = units.words or []
                keys["target"] = "target"
        if units.groups:
            columns["group"] = units.groups
            keys["group"] = "group"
        return cls(states, columns | (extra_columns or {}), keys)


@dataclass(frozen=True)
class Draft:
    """The stimuli and the statistic of a study, without its claim and its models.

    Attributes
    ----------
    sets, probes, experiments
        What goes under these keys of the registration's `stimuli`, by name.
    seed
        The seed of the study's analysis.
    quantity
        The statistic in words, such as "the anisotropy".
    statistic
        Python that gives the statistic's Estimate inside a test.
    best_layer_statistic
        Python that gives it at its best layer, if the method can test that.
    files
        The text of any data files other than those of the `sets`, by path.
    run_as
        How the model was run, if there are no `sets` whose states say so.
    units
        The rows on which the claim will be judged.
    draws
        The number of shuffles or random draws among which the p-value is a rank, if it is one.
    tails
        It is 2 if that rank is two-sided, and otherwise 1.
    fits_one_model
        Whether the statistic uses a direction or a circuit, which belongs to the model that it was
        found in.
    layers, depth
        If the statistic is by layer: the layers that were read, and how many the model has.
    """

    sets: dict[str, DraftSet]
    probes: dict[str, Any]
    seed: int
    quantity: str
    statistic: str
    best_layer_statistic: str | None = None
    experiments: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    run_as: "ReadSettings | None" = None
    _: KW_ONLY
    units: Units
    draws: int | None = None
    tails: int = 1
    fits_one_model: bool = False
    layers: Sequence[int] = ()
    depth: int = 0

    @property
    def has_unread_layers(self) -> bool:
        """Whether the statistic is by layer, and is undefined at some of the model's layers."""
        return len(self.layers) < self.depth

    @property
    def reading(self) -> "ReadSettings | None":
        """How a named model was read, or None if `extract` could not do that again for all sets."""
        if self.run_as:
            return self.run_as
        first_set = next(iter(self.sets.values()))
        reading: ReadSettings | None = first_set.states.source
        if reading is None or not reading.model:
            return None
        for draft_set in self.sets.values():
            source = draft_set.states.source
            if source != reading:
                return None
            if source.layout.every_token and not draft_set.keys.get("every_token"):
                return None  # The file has a row for each token, which `extract` cannot read.
        return reading


@runtime_checkable
class Registrable(Protocol):
    """A result that `register` can turn into a study."""

    def _draft(
        self, name: str, metric: str | None, cell: Cell | None, rows: TableLike | None, root: Path
    ) -> Draft:
        """Draft the study `name`. The arguments are `register`'s: use each, or refuse it."""


def on_new_rows(
    inputs: NotebookInputs, rows: TableLike, training_states: HiddenStates | None = None
) -> NotebookInputs:
    """Take the columns that a call used from new rows, which no model has read yet.

    The rows must have no text of the call's own states, nor of a transfer's `training_states`.
    """
    new_states = _unread_states(inputs.states, rows)
    assert inputs.states.source  # `_unread_states` refuses a bare array.
    explored_texts = list(inputs.states.source.texts)
    if training_states is not None and training_states.source:
        explored_texts += training_states.source.texts
    _refuse_repeats(new_states.units.texts, explored_texts)

    column_names = {}
    for argument in inputs.columns:
        column_name = inputs.column_name(argument)
        if column_name is None:
            raise LayerclaimsError(
                f"The new rows need the {argument} too, and that was not a named column. Give it "
                "as a column of the table, and compute the result again."
            )
        column_names[argument] = column_name
    return NotebookInputs.of(new_states, column_names)


def _unread_states(states: HiddenStates, rows: TableLike) -> HiddenStates:
    """Lay out new rows as those of `states` were. The vectors are not theirs, and go unused."""
    if not states.source:
        raise LayerclaimsError(
            "The states are a bare array, so nothing says how to read new rows. Make them with "
            "`read`, or drop `rows` to register the result as post hoc."
        )
    new_rows, table = frames.read_texts(rows, states.source.layout)
    source = replace(
        states.source,
        spill=new_rows.layout.spill,
        texts=new_rows.texts,
        first_states=np.arange(len(new_rows)),
    )
    return replace(states, units=new_rows.units, rows=table, source=source)


def _refuse_repeats(new_texts: Sequence[str], explored_texts: Sequence[str]) -> None:
    """Refuse new texts that repeat explored ones, even with other case or punctuation."""
    key = key_for_repeats([*explored_texts, *new_texts])
    explored = {key(text) for text in explored_texts}
    repeats = [text for text in new_texts if key(text) in explored]
    if repeats:
        raise LayerclaimsError(
            f"{len(repeats):,} of the new rows have a text that you have already read, such as "
            f"{repeats[0]!r:.80}, so a claim about them is not made in advance. Leave them out."
        )
