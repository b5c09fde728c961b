"""Placebos for labelled texts and for experiments, with or without an effect planted in them."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
from scipy import special

from layerclaims.analyses.labels import Labels
from layerclaims.evidence.fixtures import Arrays
from layerclaims.evidence.prompts import Prompts
from layerclaims.evidence.texts import Rows
from layerclaims.kinds.texts import results
from layerclaims.kinds.texts.prober import Prober
from layerclaims.registration.experiments import Procedure
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.noise import Noise

_WORKING = 3  # standard deviations of a dimension, between two classes


def _kin(name: str, rows: Rows) -> Iterable[tuple[object, object, object]]:
    """Each row's text, group and target word. Real states share a part for each, label or none."""
    for row, (text, span) in enumerate(zip(rows.texts, rows.spans, strict=True)):
        group = (name, rows.units.groups[row]) if rows.units.groups else text
        yield (text, span), group, text[slice(*span)].casefold() if span else text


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
    found = np.sum([noise.like(keys) for keys in zip(*kin, strict=True)], axis=0) / 3**0.5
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


def effects(how: Procedure, prompts: Prompts, noise: Noise, effect: float, blocks: int) -> Arrays:
    """An experiment's arrays. Each row's effect has the mean `effect`, and is alike over the grid.

    With no tokenizer here, each word and mark counts as a position.
    """
    words = 1 + len(re.findall(r"\w+|\S", prompts.rows[0].text.text))
    sizes = {
        "layer": len(how.layers) or blocks + 1,
        "block": blocks,
        "position": words,
        "head": max(noise.width // 64, 12),
    }
    shape = [
        sizes.get(n) or len(prompts.places or ()) for n in results.axis_names(how, prompts.places)
    ]
    is_ranked, units = bool(how.heads or how.direction), prompts.units

    def drawn(*grid: int) -> Array:
        first, rest = (*grid, 1)[0], int(np.prod(grid[1:]))
        cells, whole = noise.over(first, rest), noise.over(1, 1)
        parts = (each.like(keys) for each in (cells, whole) for keys in (units.names, units.texts))
        return floats(sum(parts, np.zeros(1)) / 2).reshape(len(units), *grid)

    if how.method == "attention":
        return {"by_row": special.expit(drawn(*shape) + effect - np.log(words))}
    if how.method in ("score", "lens"):
        return {"by_row": drawn(*shape) + effect}
    found = {"unedited": (before := drawn()), "source": before + effect + drawn()}
    for prefix in ("", "direct/")[: how.results]:
        cells = np.stack([drawn(*shape) for _ in range(1 + how.draws * is_ranked)], axis=-1)
        cells[..., 0] += effect
        cells += before.reshape(-1, *[1] * (cells.ndim - 1))
        found[f"{prefix}by_row"] = cells[..., 0]
        found |= {f"{prefix}draws": cells.mean(axis=0)} if is_ranked else {}
    return found
