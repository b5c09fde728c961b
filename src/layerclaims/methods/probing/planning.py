"""Make a probe's design: divide its rows so that none is scored by a probe that saw its answer.

The rows of a unit always stay on one side. A unit starts as the rows that share a text or a group.
It grows to hold all the rows of a target word if the probe could otherwise recall that word.
A row's target word is the part of its text at which the state was read, such as "dog" in "the dog
barks". `target_words` measures how far the label follows that word.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from layerclaims._words import gist, key_for_repeats
from layerclaims.claims.registration.schema import Analysis
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.probing import diagnostics, target_words
from layerclaims.methods.probing.design import ProbeDesign, WordPolicy
from layerclaims.methods.probing.labels import Labels
from layerclaims.methods.probing.spec import MAX_FOLDS, ProbeSpec
from layerclaims.methods.reading.inputs import NotebookInputs
from layerclaims.methods.reading.states import values_of
from layerclaims.stats.arrays import Array
from layerclaims.stats.units import Units, linked

_WORDS_FOR_TRAINING = {"train", "training"}


def _row_by_position(row: int) -> str:
    return f"the row at position {row}"


def design_probe(
    labels: Labels,
    units: Units,
    spec: ProbeSpec,
    analysis: Analysis,
    columns: Mapping[str, ArrayLike],
    *,
    is_grouped_by_pair: bool,
    path: tuple[str, ...] = (),
    describe_row: Callable[[int], str] = _row_by_position,
) -> ProbeDesign:
    """Design cross-validation over the spec's folds, or with a split a single fit.

    Unless the spec allows the same words in training and in testing, the rows of each target word
    may be kept together. If the word decides the label, they must be. If there is only a sign that
    the label follows the word, they are kept together only if enough units remain for a verdict.
    With `same_words` set to false, any such sign keeps them together, or else the probe is refused.

    The rule is weaker where the user has named groups and the spec leaves `same_words` open. Words
    then join those groups only if they decide the label and enough units remain. Groups such as
    sentence frames, each of which holds every word, would otherwise all become one.

    Parameters
    ----------
    labels, units : Each row's label and unit, in the order that the user gave.
    analysis : It gives the seed of the folds and the shuffles, and the number of resamples.
    columns : Each row's value of "folds" or "split", if the spec names such a column.
    is_grouped_by_pair : Whether the groups are only minimal pairs, which the user did not name.
    path : The name of the data, such as (study, set), which every estimate records as its origin.
    describe_row : It says where the row at a position is, for an error.
    """
    if spec.method != "ridge" and not labels.classes:
        raise LayerclaimsError(
            f"A {spec.method} probe needs classes, and the label is a quantity. Use ridge; "
            "or if its numbers are classes, set classes to true."
        )
    divider = _Divider(spec, columns, describe_row)
    units = _with_decorated_repeats_joined(labels, units)
    undivided = ProbeDesign.undivided(labels, units, spec, analysis, path)
    grouping = target_words.word_grouping(labels, units)

    forbids_same_words = spec.same_words is False
    if forbids_same_words and grouping.is_word_level_task and grouping.label_follows_words:
        raise LayerclaimsError(
            "same_words is false, but these rows are a word-level task: most words of each text "
            "are read, so whole texts cannot be held out without sharing words. Leave same_words "
            "unset, or keep one target in each text."
        )

    allows_same_words = spec.allows_same_words(is_grouped_by_pair=is_grouped_by_pair)
    defers_to_groups = allows_same_words is None and bool(units.groups)
    must_group_by_word = forbids_same_words or (grouping.is_required and not defers_to_groups)
    may_group_by_word = grouping.is_required or not defers_to_groups
    if grouping.units and may_group_by_word and not allows_same_words:
        by_word = undivided.grouped_by_word(labels, grouping.units)
        if must_group_by_word:
            return _divide_words(by_word, divider)
        with suppress(LayerclaimsError):  # There may be too few words for these folds.
            design = divider.divide(by_word)
            if diagnostics.can_give_a_verdict(design):
                return design

    # The words are not kept apart, so the design records where that could matter.
    design = divider.divide(undivided)
    if grouping.label_follows_words:
        design = design.with_note(
            "the label follows the target word, and words may be both in training and in "
            "testing, so the probe may only be recalling them"
        )
    if grouping.label_follows_words or grouping.is_word_level_task:
        design = replace(design, word_policy=WordPolicy.SHARED)
    return design


def design_notebook_probe(
    inputs: NotebookInputs, spec: ProbeSpec, analysis: Analysis
) -> ProbeDesign:
    """Design a probe of a notebook's rows, whose labels no file reader has checked."""
    labels = Labels.of(inputs.columns["labels"], spec.classes)
    labels.refuse_misspelled_classes()
    return design_probe(
        labels,
        inputs.states.units,
        spec,
        analysis,
        inputs.columns,
        is_grouped_by_pair=inputs.is_grouped_by_pair,
    )


def _with_decorated_repeats_joined(labels: Labels, units: Units) -> Units:
    """Join the texts that differ only in symbols, if the label ignores those symbols.

    `Units` usually counts "Nice 🙂" and "Nice 🙁" as repeats of one text, their `gist`. Where a few
    texts each come with very many symbols, it takes the symbols for content and keeps the variants
    apart. But if each text has one label whatever its symbol, they are repeats after all.
    """
    if units.assigned:  # The caller has already settled each row's unit.
        return units
    already_ignores_symbols = key_for_repeats(units.texts) is gist
    if already_ignores_symbols:
        return units
    bare_texts = [gist(text) for text in units.texts]
    dependence_on_bare_text = target_words.dependence(labels, bare_texts, together=units.texts)
    if not dependence_on_bare_text.is_dominant:
        return units
    return replace(units, assigned=linked(units.unit_names, units.texts, key=gist))


@dataclass(frozen=True)
class _Divider:
    """Divides a design's rows as the user asked: by a split, by a column of folds, or at random.

    The attributes are the arguments of `design_probe` that have the same names.
    """

    spec: ProbeSpec
    columns: Mapping[str, ArrayLike]
    describe_row: Callable[[int], str]

    def divide(self, design: ProbeDesign) -> ProbeDesign:
        """Give an undivided design its folds, or its training rows and its held-out rows.

        If the user's split separates a unit, that unit's held-out rows are left unscored. If the
        user's folds separate one, they are refused.
        """
        if "split" in self.columns:
            is_held_out = _held_out_rows(values_of(self.columns["split"], "split"))
            units = design.units.numbers
            is_seen_in_training = np.isin(units, units[~is_held_out])
            return design.with_held_out_rows(is_held_out, is_seen_in_training)

        if "folds" in self.columns:
            folds = _numbered_folds(values_of(self.columns["folds"], "folds"))
            self._refuse_separated_units(design, folds)
            folds_in_design_order = folds[design.order]
            return replace(design, fold_plan=folds_in_design_order)

        fold_count = int(self.spec.folds)
        if fold_count > design.units.count:
            raise LayerclaimsError(
                f"There are {design.units.count:,} groups of rows, and {fold_count} folds. Ask for "
                "no more folds than there are groups. A text in two groups joins them."
            )
        return replace(design, fold_plan=fold_count)

    def _refuse_separated_units(self, design: ProbeDesign, folds: Array) -> None:
        """Refuse the user's folds if they put two rows of one unit in different folds."""
        units = design.units.numbers
        first_row_of_unit = np.unique(units, return_index=True)[1]
        first_rows = first_row_of_unit[units]
        is_separated = folds != folds[first_rows]
        if is_separated.any():
            row = int(is_separated.argmax())
            raise LayerclaimsError(
                f"{self.describe_row(row)} shares {design.shared_within_a_unit} with "
                f"{self.describe_row(first_rows[row])}, and is in another fold. Put both rows in "
                "one fold, or set folds to a number."
            )


def _divide_words(design: ProbeDesign, divider: _Divider) -> ProbeDesign:
    """Divide rows that are grouped by word. A refusal explains that grouping to the user."""
    try:
        return divider.divide(design)
    except LayerclaimsError as error:
        raise LayerclaimsError(
            f"{error} The rows are grouped by their target word, because the label follows "
            f"that word and a probe could simply recall it. {diagnostics.SAME_WORDS_REMEDY}."
        ) from None


def _held_out_rows(split: Array) -> Array:
    """Turn a column of true and false, or of "train" and one other word, into a mask."""
    if split.dtype.kind in "biuf" and set(split.tolist()) == {0, 1}:
        return split.astype(bool)
    words = [str(value).casefold() for value in split.tolist()]
    distinct_words = set(words)
    if len(distinct_words) == 2 and len(distinct_words & _WORDS_FOR_TRAINING) == 1:
        return np.array([word not in _WORDS_FOR_TRAINING for word in words])
    raise LayerclaimsError(
        f"split has the values {', '.join(sorted(distinct_words)):.100}. Make it true for the "
        'held-out rows and false for the others, or "test" and "train".'
    )


def _numbered_folds(column: Array) -> Array:
    """Number the folds in a user's column from 0. Refuse a column that was meant as a split."""
    if column.dtype.kind == "O":
        column = column.astype(str)
    fold_names, folds = np.unique(column, return_inverse=True)
    sizes = np.bincount(folds)

    # scikit-learn's PredefinedSplit writes -1 for the rows that are only ever trained on.
    spellings = {str(name).casefold() for name in fold_names}
    names_training_rows = bool(spellings & {*_WORDS_FOR_TRAINING, "-1"})
    has_two_unequal_sides = len(sizes) == 2 and sizes.max() > 2 * sizes.min()
    if names_training_rows or has_two_unequal_sides:
        raise LayerclaimsError(
            "folds looks like a division into training and test rows, and cross-validation would "
            "also fit on the test rows. Give it as split, which is true for the held-out rows."
        )
    if not 2 <= len(sizes) <= MAX_FOLDS:
        raise LayerclaimsError(
            f"folds has {len(sizes):,} values. Give it from 2 to {MAX_FOLDS} different values, "
            "one for each fold."
        )
    return np.asarray(folds)
