"""What the fixture of a study of texts keeps, worked out one layer at a time.

docs/formats.md lists the arrays. Each function gives one layer's, and NaN where that is undefined.
"""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from layerclaims._memo import memoise
from layerclaims.evidence.fixtures import Arrays
from layerclaims.kinds.texts import labels
from layerclaims.kinds.texts.rows import Rows
from layerclaims.kinds.texts.schema import Probe
from layerclaims.stats import dispersion, pairwise, probing
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.pairwise import Terms

NEIGHBOURS = 5000  # rows, among which an intrinsic dimension is estimated
_SCORES = 20_000_000  # that are held at once


def _stored(name: str, terms: Terms) -> Arrays:
    influence = terms.influence.astype(np.float32)
    return {f"{name}/summary": floats(terms[:3]), f"{name}/influence": influence}


def geometry(vectors: Array, rows: Rows) -> Arrays:
    found = {"norm": floats(np.nan_to_num(dispersion.norm_ratio(vectors[None])).max())}
    for scaling, standardise in (("raw", False), ("standardised", True)):
        terms = pairwise.anisotropy(vectors, rows.units, standardise=standardise)
        found |= _stored(f"anisotropy/{scaling}", terms)
        if rows.words:
            own = pairwise.standardised(vectors) if standardise else vectors
            alike = pairwise.self_similarity(own, rows.types, rows.contexts)
            found[f"self-similarity/{scaling}"] = alike.astype(np.float32)
    if rows.spec.dimension:
        found |= _stored("participation", pairwise.log_participation(vectors, rows.units))
        terms = Terms.undefined(len(rows))
        if len(some := pairwise.first_rows(rows.units, NEIGHBOURS)):
            terms = pairwise.intrinsic_dimension(vectors[some], rows.units[some]).among(
                some, len(rows)
            )
        found |= _stored("dimension", terms)
    return found


class Prober:
    """One registered probe. `sets` has its own rows, and those that it is transferred to."""

    def __init__(self, probe: Probe, sets: Mapping[str, Rows], seed: int) -> None:
        self.probe, self.rows, self.seed = probe, sets[probe.set], seed
        self.tasks, self.folds = labels.tasks(self.rows, probe), labels.folds(self.rows, probe)
        self.targets = {
            (task.name, name): task.targets(sets[name], probe)
            for task in self.tasks
            for name in (probe.set, *probe.transfer)
        }
        self.unseen = {name: labels.unseen(self.rows, sets[name], probe) for name in probe.transfer}
        self.control = labels.control_rows(self.rows, probe, seed) if probe.control else None

    def numbers(self, width: int) -> int:
        """How many it keeps of a layer."""
        own = [self.targets[task.name, self.probe.set] for task in self.tasks]
        kept = sum(each.size for each in self.targets.values())
        kept += sum(each.size * (self.control is not None) + each.shape[1] * width for each in own)
        return kept + 2 * self.probe.permutations * sum(len(task.metrics) for task in self.tasks)

    def _labellings(self, targets: Array, permutations: int) -> Iterator[Array]:
        """The labels and then their shuffles, a few at a time. Every layer meets the same."""
        orders, step = self._orders(permutations), max(_SCORES // targets.size, 1)
        return (
            targets[orders[:, start : start + step]] for start in range(0, permutations + 1, step)
        )

    @memoise
    def _orders(self, permutations: int) -> Array:
        """Shape (rows, 1 + permutations)."""
        labels, units = self.targets[self.tasks[0].name, self.probe.set], self.rows.units
        shuffles = probing.shuffles(labels, units, np.random.default_rng(self.seed))
        orders: list[Array] = [
            np.arange(len(units)),
            *(next(shuffles).astype(np.int32) for _ in range(permutations)),
        ]
        return np.stack(orders, axis=1, dtype=np.int32)

    def _crossed(
        self, vectors: Array, task: labels.Task, targets: Array, permutations: int
    ) -> Arrays:
        found, nulls, folds, units = Arrays(), [], self.folds, self.rows.units
        for some in self._labellings(targets, permutations):
            fit = probing.out_of_fold(vectors, some, folds, units, self.probe.penalty)
            nulls.append([probing.measure(metric, fit.scores, some) for metric in task.metrics])
            if not found:
                shared = [
                    probing.shared_variance(m, fit, targets, folds, units) for m in task.metrics
                ]
                found = {"scores": fit.scores[:, 0].copy(), "shared": np.minimum(shared, 1e30)}
        return found | {"shuffled": np.concatenate(nulls, axis=1)}

    def _whole(self, vectors: Array, targets: Array, read: Callable[[str], Array]) -> Arrays:
        """From the probe that is fitted on every row."""
        ridge, targets = probing.Ridge(vectors), targets[:, None]
        penalty = probing.penalties(vectors, targets, self.rows.units, self.probe.penalty)
        found = {"direction": ridge.weights(targets, penalty).T * ridge.scales}
        for name in self.probe.transfer:
            found[f"transfer/{name}"] = ridge.scores(targets, penalty, read(name))[:, 0]
        return {key: array.astype(np.float32) for key, array in found.items()}

    def __call__(self, read: Callable[[str], Array]) -> Arrays:
        """`read` gives a set's vectors."""
        vectors, found = read(self.probe.set), Arrays()
        for task in self.tasks:
            targets = self.targets[task.name, self.probe.set]
            own = self._crossed(vectors, task, targets, self.probe.permutations)
            own |= self._whole(vectors, targets, read)
            if self.control is not None:
                control = self._crossed(vectors, task, targets[self.control], 0)
                own |= {f"control/{key}": array for key, array in control.items()}
            found |= {f"{task.name}/{key}": array for key, array in own.items()}
        return found


def stacked(layers: list[Arrays]) -> Arrays:
    """The layers' arrays along a new first axis, with a mask for any that has NaN."""
    found = {key: np.stack([each[key] for each in layers]) for key in layers[0]}
    masks = {f"{key}/undefined": np.isnan(array) for key, array in found.items()}
    found = {key: np.nan_to_num(array, posinf=np.inf) for key, array in found.items()}
    return found | {key: mask for key, mask in masks.items() if mask.any()}
