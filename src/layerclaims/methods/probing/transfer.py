"""Design a transfer, in which a fitted probe scores rows from another table.

A transfer is evidence only on the rows that are really new. This module finds those whose answer
the training rows give away, through a shared text, a shared group or a shared target word.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from layerclaims._words import gist_with_symbols
from layerclaims.methods.probing import target_words
from layerclaims.methods.probing.design import ProbeDesign, WordPolicy
from layerclaims.methods.probing.labels import Labels
from layerclaims.methods.probing.spec import ProbeSpec
from layerclaims.methods.reading.states import HiddenStates
from layerclaims.stats.arrays import Array
from layerclaims.stats.units import Units


def design_transfer(
    training: ProbeDesign,
    raw_labels: ArrayLike,
    units: Units,
    spec: ProbeSpec,
    path: tuple[str, ...] = (),
) -> ProbeDesign:
    """Design the scoring of other rows by the final probe of the `training` design.

    `raw_labels`, `units` and `path` are those of the other rows. A row is left out if:

    - it repeats a training text;
    - it is of a training group, unless `spec.same_groups` is set; or
    - its target is a training word that gives its label away, unless `spec.same_groups` or
      `spec.same_words` is set.
    """
    labels = training.labels.encode(raw_labels)
    is_left_out, is_in_training_group = training.training_units.repeated_in(units)
    if not spec.same_groups:
        is_left_out |= is_in_training_group

    design = ProbeDesign.undivided(labels, units, spec, training.analysis, path)
    if not spec.same_words:
        grouping = target_words.word_grouping(labels, units)
        may_regroup = not units.groups and training.word_policy is not WordPolicy.SHARED
        if grouping.units and grouping.is_required and may_regroup:
            design = design.grouped_by_word(labels, grouping.units)
        is_recalled = _rows_with_recalled_words(training, labels, units) & ~is_left_out
        if is_recalled.any() and not spec.same_groups:
            is_left_out |= is_recalled
            design = replace(design, word_policy=WordPolicy.KEPT_APART)

    every_row = np.ones(len(units), bool)
    design = design.with_held_out_rows(every_row, is_left_out)
    kept_count = np.sum(is_in_training_group & ~is_left_out)
    if kept_count:
        return design.with_note(f"{kept_count:,} of its rows are of groups that training has too")
    return design


def label_follows_groups(training: ProbeDesign, raw_labels: ArrayLike, units: Units) -> bool:
    """Whether a group of the training rows gives away the label of that group's other rows."""
    training_groups = training.training_units.groups
    if not training_groups or not units.groups:
        return False
    keys = [gist_with_symbols(str(group)) for group in [*training_groups, *units.groups]]
    all_labels = _with_training_labels_first(training, training.labels.encode(raw_labels))
    return _keys_decide_labels(training, units, all_labels, keys)


def _with_training_labels_first(training: ProbeDesign, labels: Labels) -> Labels:
    """Return the labels of the training rows, followed by these labels of other rows."""
    training_values = training.labels.values[training.is_training_row]
    return replace(labels, values=np.concatenate([training_values, labels.values]))


def _keys_decide_labels(
    training: ProbeDesign, units: Units, all_labels: Labels, keys: Sequence[str]
) -> bool:
    """Whether `keys` decide `all_labels`. Both list the training rows, then those of `units`."""
    texts = [*training.training_units.texts, *units.texts]
    return target_words.dependence(all_labels, keys, together=texts).is_dominant


def _rows_with_recalled_words(training: ProbeDesign, labels: Labels, units: Units) -> Array:
    """Mark the other rows whose label the probe could recall from their target word."""
    no_rows = np.zeros(len(units), bool)
    training_words = training.training_units.words
    if training.word_policy is WordPolicy.SHARED or not training_words or not units.words:
        return no_rows
    all_labels = _with_training_labels_first(training, labels)
    keys = target_words.word_keys([*training_words, *units.words], all_labels)
    # If each training word occurs only once, it takes both tables to show that words decide labels.
    if training.word_policy is WordPolicy.UNRELATED:
        if not _keys_decide_labels(training, units, all_labels, keys):
            return no_rows
    training_count = len(training_words)
    return np.isin(keys[training_count:], keys[:training_count])


def named_by_vectors(states: HiddenStates, training_states: HiddenStates | None) -> HiddenStates:
    """Give stand-in texts to the rows of a transfer, for when one side is a bare array.

    There are then no real texts to compare. A row whose last layer equals that of exactly one
    training text is taken to repeat that text. Every other row gets a text that training lacks.
    """
    texts = [f"new {text}" for text in states.units.texts]
    if training_states is not None:
        layer = training_states.layers[-1]
        training_vectors = training_states.layer(layer)
        texts_by_fingerprint = defaultdict(set)
        for vector, text in zip(training_vectors, training_states.units.texts, strict=True):
            texts_by_fingerprint[_fingerprint(vector)].add(text)
        for row, vector in enumerate(states.layer(layer)):
            matches = texts_by_fingerprint.get(_fingerprint(vector), set())
            if len(matches) == 1:
                (texts[row],) = matches
    return replace(states, units=replace(states.units, texts=texts, spans=None), source=None)


def _fingerprint(vector: Array) -> int:
    return hash(vector.astype(np.float32).tobytes())
