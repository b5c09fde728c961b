"""Simulate the hidden states of a study of texts, for a rehearsal.

The states start as a placebo, which carries nothing about any label. A rehearsal may then plant an
effect in them, to see whether the study's probes would detect one.
"""

from collections.abc import Hashable, Iterable, Mapping

import numpy as np

from layerclaims.datasets.texts import TextRows
from layerclaims.methods.probing.labels import Labels
from layerclaims.methods.probing.prober import Prober
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.noise import Noise

# How far apart an effect of 1 puts two classes, in standard deviations of one dimension. That is
# about what a working model gives.
_CLASS_DISTANCE = 3


def simulate_states(
    sets: Mapping[str, TextRows], probers: Iterable[Prober], noise: Noise, effect: float
) -> tuple[Array, Array | None]:
    """Simulate states of shape (vectors, layers, width), for `sets` in the order of the stimuli.

    If some set reads every token, also return the stimulus of each vector, with shape (vectors,).
    """
    states = _placebo_states(sets, noise)
    if effect:
        set_starts = {}
        row_count = 0
        for name, rows in sets.items():
            set_starts[name] = row_count
            row_count += len(rows)
        for prober in probers:
            _plant_labels(states, set_starts, prober, noise, effect)
    if any(rows.layout.every_token for rows in sets.values()):
        return _with_a_vector_for_each_word(states, sets, noise)
    return states, None


def _placebo_states(sets: Mapping[str, TextRows], noise: Noise) -> Array:
    """Draw states of shape (rows, layers, width) that know nothing of any label.

    In a real model, rows are alike if they share a text, a group or a target word. So each state is
    the sum of three random vectors, one for each of those.
    """
    texts: list[Hashable] = []
    groups: list[Hashable] = []
    words: list[Hashable] = []
    for name, rows in sets.items():
        for row, (text, span) in enumerate(zip(rows.texts, rows.spans, strict=True)):
            texts.append((text, span))
            groups.append((name, rows.units.groups[row]) if rows.units.groups else text)
            words.append(text[slice(*span)].casefold() if span else text)

    text_parts = noise.draw_states(texts)
    group_parts = noise.draw_states(groups)
    # A probe can learn a word that recurs in other groups. If that word's vector varied, one layer
    # or model would truly be better than another, and a contrast of the two would be no placebo.
    words_recur = len(set(zip(words, groups, strict=True))) > len(set(words))
    word_parts = noise.draw_unchanging_states(words) if words_recur else noise.draw_states(words)
    return np.asarray((text_parts + group_parts + word_parts) / 3**0.5)


def _plant_labels(
    states: Array, set_starts: Mapping[str, int], prober: Prober, noise: Noise, effect: float
) -> None:
    """Move `states` in place, at every layer, so that one probe's labels can be read from them.

    Each column of the labels' code gets a random direction. The sets to which the probe transfers
    get the same directions. `set_starts` has the index of each set's first row.
    """
    training_labels = prober.design.labels
    column_count = _encode(training_labels, training_labels).shape[1]
    directions = noise.common.standard_normal((column_count, noise.width))
    if column_count <= noise.width:  # Orthogonal directions give an effect one size in every round.
        orthonormal_columns, _ = np.linalg.qr(directions.T)
        directions = orthonormal_columns.T
    directions *= _CLASS_DISTANCE * effect / np.linalg.norm(directions, axis=1, keepdims=True)

    designs = {prober.probe.set: prober.design, **prober.transfers}
    for set_name, design in designs.items():
        shifts = _encode(design.labels, training_labels) @ directions  # of shape (rows, width)
        states[set_starts[set_name] + design.order] += shifts[:, None]


def _encode(labels: Labels, training_labels: Labels) -> Array:
    """Encode labels as points, with shape (rows, columns).

    Any two classes lie 1 apart. So do two values of a quantity that differ by two standard
    deviations. Whole numbers that can be read either way get both codes.
    """
    classes = training_labels.classes
    if not classes:  # A quantity's values are already standardised.
        return floats(labels.values.reshape(len(labels.values), -1) / 2)
    one_hot = floats((labels.values[:, None] == np.arange(len(classes))) / np.sqrt(2))
    if training_labels.has_r2 and len(classes) > 2:
        numbers = floats(labels.classes)[labels.values]
        return np.column_stack([one_hot, numbers / floats(classes).std() / 2])
    return one_hot


def _with_a_vector_for_each_word(
    states: Array, sets: Mapping[str, TextRows], noise: Noise
) -> tuple[Array, Array]:
    """Give each word a vector near its row's, in the sets that read every token.

    A rehearsal has no tokenizer, so words stand in for tokens. Return the states, and the row that
    each vector belongs to.
    """
    vector_counts = []
    reads_every_token = []
    for rows in sets.values():
        for text in rows.texts:
            vector_counts.append(len(text.split()) if rows.layout.every_token else 1)
            reads_every_token.append(rows.layout.every_token)
    row_of_vector = np.repeat(np.arange(len(states)), vector_counts)
    is_a_word = np.array(reads_every_token)[row_of_vector]
    word_noise = noise.draw_states(range(len(row_of_vector))) * is_a_word[:, None, None]
    return states[row_of_vector] + word_noise, row_of_vector
