"""Placebo states for labelled texts, with or without an effect planted in them."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from layerclaims.datasets.texts import Rows
from layerclaims.methods.probing.labels import Labels
from layerclaims.methods.probing.prober import Prober
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.noise import Noise

_Kin = tuple[Hashable, Hashable, Hashable]  # a row's text, group and target word
_WORKING = 3  # standard deviations of a dimension, between two classes


def _kin(name: str, rows: Rows) -> Iterable[_Kin]:
    """Each row's text, group and target word. Real states share a part for each, label or none."""
    for row, (text, span) in enumerate(zip(rows.texts, rows.spans, strict=True)):
        group = (name, rows.units.groups[row]) if rows.units.groups else text
        yield (text, span), group, text[slice(*span)].casefold() if span else text


def _unlabelled_states(kin: Sequence[_Kin], noise: Noise) -> Array:
    """Add a part for each row's text, group and word. The shape is (rows, layers, width)."""
    texts, groups, words = zip(*kin, strict=True)
    of_texts, of_groups = noise.like(texts), noise.like(groups)
    # A probe can learn a word that recurs in other groups. If that word's vector varied, one layer
    # or model would truly be better than another, and a contrast of the two would be no placebo.
    words_recur = len(set(zip(words, groups, strict=True))) > len(set(words))
    of_words = noise.unchanging(words) if words_recur else noise.like(words)
    return np.asarray((of_texts + of_groups + of_words) / 3**0.5)


def _codes(labels: Labels, trained: Labels) -> Array:
    """Shape (rows, columns). Two classes lie 1 apart, as do a quantity's values 2 SD apart."""
    if not trained.classes:
        return floats(labels.values.reshape(len(labels.values), -1) / 2)
    if trained.has_r2 and len(trained.classes) > 2:
        numbers = floats(labels.classes)[labels.values]
        return np.column_stack(
            [_indicators(labels, trained), numbers / floats(trained.classes).std() / 2]
        )
    return _indicators(labels, trained)


def _indicators(labels: Labels, trained: Labels) -> Array:
    return floats((labels.values[:, None] == np.arange(len(trained.classes))) / np.sqrt(2))


def states(
    sets: Mapping[str, Rows], probers: Iterable[Prober], noise: Noise, effect: float
) -> tuple[Array, Array | None]:
    """The sets are in the order of the stimuli. One of every token gets a vector for each word."""
    kin = [each for name, rows in sets.items() for each in _kin(name, rows)]
    found = _unlabelled_states(kin, noise)
    starts = dict(zip(sets, np.cumsum([0, *map(len, sets.values())]), strict=False))
    for prober in probers if effect else ():
        trained = prober.design.labels
        directions = noise.common.standard_normal((_codes(trained, trained).shape[1], noise.width))
        if len(directions) <= noise.width:  # so that an effect has one size in every round
            directions = np.linalg.qr(directions.T)[0].T
        directions *= _WORKING * effect / np.linalg.norm(directions, axis=1, keepdims=True)
        for name, design in {prober.probe.set: prober.design, **prober.transfers}.items():
            found[starts[name] + design.order] += (_codes(design.labels, trained) @ directions)[
                :, None
            ]
    words = [
        len(t.split()) if rows.layout.every_token else 1
        for rows in sets.values()
        for t in rows.texts
    ]
    if not any(rows.layout.every_token for rows in sets.values()):
        return found, None
    owners = np.repeat(np.arange(len(kin)), words)
    is_token = np.repeat(
        [rows.layout.every_token for rows in sets.values()], [*map(len, sets.values())]
    )
    return found[owners] + noise.like(range(len(owners))) * is_token[owners, None, None], owners
