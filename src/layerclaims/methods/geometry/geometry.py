"""The shape of each layer's cloud of states, and whether two clouds are alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from layerclaims._memo import memoise
from layerclaims._progress import Reporter
from layerclaims.errors import Defect, LayerclaimsError, MissingEvidence
from layerclaims.methods.reading.results import Arrays, Result, stacked
from layerclaims.methods.reading.states import HiddenStates, plain
from layerclaims.stats import intervals, pairwise, resampling
from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.features import blocks
from layerclaims.stats.pairwise import Terms
from layerclaims.stats.sample import Sample
from layerclaims.stats.units import Units, numbered

NEIGHBOURS, RSA_ROWS, MATRIX_ROWS = 5000, 2000, 1000  # the most rows for each
_STATISTICS = {
    "anisotropy": "anisotropy/raw/summary",
    "standardised_anisotropy": "anisotropy/standardised/summary",
    "participation_ratio": "participation/summary",
    "intrinsic_dimension": "dimension/summary",
    "self_similarity": "self-similarity/raw",
}


def _stored(name: str, terms: Terms) -> Arrays:
    influence = terms.influence.astype(np.float32)
    return {f"{name}/summary": floats(terms[:3]), f"{name}/influence": influence}


def _of_layer(vectors: Array, units: Units, dimension: bool) -> Arrays:
    numbers, words = units.numbers, numbered(units.words)
    norms = np.hstack([np.linalg.norm(floats(vectors[b]), axis=1) for b in blocks(0, len(units))])
    found = {"norm": np.nan_to_num(ratio(norms.max(), np.median(norms)))}
    typical = np.median(np.abs(vectors[:: len(units) // 1024 + 1]))
    found["activations"] = floats([max(vectors.max(), -vectors.min()), typical])
    for scaling, standardise in (("standardised", True), ("raw", False)):
        terms, found["by-dimension"] = pairwise.anisotropy(
            vectors, numbers, standardise=standardise
        )
        found |= _stored(f"anisotropy/{scaling}", terms)
        if words is not None:
            alike = pairwise.self_similarity(
                vectors, words, units.contexts, standardise=standardise
            )
            found[f"self-similarity/{scaling}"] = alike.astype(np.float32)
    found["by-dimension"] = found["by-dimension"].astype(np.float32)
    if dimension:
        found |= _stored("participation", pairwise.log_participation(vectors, numbers))
        terms = Terms.undefined(len(units))
        if len(some := pairwise.first_rows(numbers, NEIGHBOURS)):
            some = some[np.lexsort((units.places[some], numbers[some]))]  # the first repeat counts
            terms = pairwise.intrinsic_dimension(vectors[some], numbers[some]).among(
                some, len(units)
            )
        found |= _stored("dimension", terms)
    return found


def measure(states: HiddenStates, *, dimension: bool = True, name: str = "geometry") -> Arrays:
    """What a GeometryResult is made of, by layer."""
    found = []
    with Reporter(name).counting(len(states.layers)) as advance:
        for layer in states.layers:
            found.append(_of_layer(states.layer(layer), states.units, dimension))
            advance(1)
    return stacked(found)


@dataclass(frozen=True, eq=False, repr=False)
class GeometryResult(Result):
    """Statistics of each layer. Intervals are of the population's value, and resample groups."""

    states: HiddenStates
    arrays: Arrays
    layers: Sequence[int]
    depth: int
    sample: Sample
    group: Any = None  # as a notebook gave it

    @property
    def title(self) -> str:
        return f"Geometry of {len(self.states):,} rows. Intervals are 95%."

    @property
    def names(self) -> list[str]:
        return [name for name, key in _STATISTICS.items() if key in self.arrays]

    def _array(self, key: str, remedy: str = "Extract again") -> Array:
        if key not in self.arrays:
            raise MissingEvidence(f"The evidence lacks {key}. {remedy}.")
        return floats(self.by_layer(self.arrays[key]))

    @memoise
    def _of_terms(self, key: str, skew: float = 0) -> Estimate:
        remedy = "Set dimension = true for this set, and extract again"
        value, centre, excess = self._array(f"{key}/summary", remedy).T
        terms = Terms(value, centre, excess, self._array(f"{key}/influence"))
        return self.explained(self.sample.of_terms(terms, skew))

    def _mean_cosine(self, scaling: str) -> Estimate:
        """It estimates the squared norm of the mean direction."""
        found, rows = self._of_terms(f"anisotropy/{scaling}"), len(self.states)
        centre = self._array(f"anisotropy/{scaling}/summary")[:, 1]
        squared_norm = (1 + (rows - 1) * found.value) / rows
        high = intervals.of_squared_norm(centre, found.high, squared_norm)
        return replace(found, high=np.minimum(high, np.maximum(found.high, 1)))

    @property
    def anisotropy(self) -> Estimate:
        """The mean cosine of two different rows (Ethayarajh 2019)."""
        return self._mean_cosine("raw")

    @property
    def standardised_anisotropy(self) -> Estimate:
        """That, once each dimension has mean 0 and variance 1 (Timkey and van Schijndel 2021)."""
        return self._mean_cosine("standardised")

    @property
    def dimension_shares(self) -> Array:
        """Each dimension's share of the mean cosine, of shape (layers, width)."""
        terms = self._array("by-dimension")
        return ratio(terms, terms.sum(axis=1, keepdims=True))

    @property
    def activations(self) -> Array:
        """The largest absolute activation and the median one, of shape (layers, 2)."""
        return self._array("activations")

    @property
    def participation_ratio(self) -> Estimate:
        """(Σλ)² / Σλ² of the covariance. A sample understates it, so the interval lies above."""
        # A wide direction lowers it by a square, whose skew a few units hide: that of a χ² is √8.
        return cast(Estimate, np.exp(self._of_terms("participation", skew=-(8**0.5))))

    @property
    def intrinsic_dimension(self) -> Estimate:
        """TwoNN's (Facco et al. 2017), among up to 5,000 rows. It depends on their number."""
        return self._of_terms("dimension")

    @property
    def self_similarity(self) -> Estimate:
        """The mean cosine of a target word with itself in other texts (Ethayarajh 2019)."""
        return self.of_words("raw")

    @memoise
    def of_words(self, scaling: str) -> Estimate:
        """Each word that has two texts or more counts once, and the interval resamples words."""
        values = self._array(f"self-similarity/{scaling}", "Read a `target` or a `span`")
        words = self.states.units.words or []
        if not (used := np.asarray(~np.isnan(values).all(axis=0))).any():
            defect = Defect("no target word is in two different texts", "Use each word in several")
            return Estimate.undefined(defect, len(values))
        by_word = Units([f"row {row}" for row in range(len(words))], words)
        sample = by_word.sample(self.sample.path, self.sample.resamples, self.sample.seed)
        shares = 1 / np.bincount(by_word.numbers)[by_word.numbers[used]]
        found = sample.estimate(lambda w: resampling.mean(values[:, used], w * shares), used)
        return self.explained(found)

    def _other(self, other: Any) -> HiddenStates:
        found = self.states if other is None else HiddenStates.of(other)
        if len(found) != len(self.states):
            raise LayerclaimsError(
                "The two sets of states must be of the same rows. Read one table."
            )
        return found

    def cka(self, layer: int, other_layer: int | None = None, other: Any = None) -> Estimate:
        """Debiased linear CKA of a layer with another, perhaps of `other` states of these rows.

        Pairs of rows from one group are left out, as they would raise it.
        """
        second, units = layer if other_layer is None else other_layer, self.sample.units
        terms = pairwise.cka(self.states.layer(layer), self._other(other).layer(second), units)
        is_grouped = units.max() + 1 < len(units)
        note = "pairs of rows from one group or text are left out" if is_grouped else ""
        return replace(self.sample.of_terms(terms), note=note)

    def cka_matrix(self, other: Any = None) -> Array:
        """`cka` of each layer of the states with each of the others', among up to 1,000 rows."""
        some = self._some(MATRIX_ROWS)

        def kernels(states: HiddenStates) -> Array:
            each = (
                pairwise.kernel(states.layer(n)[some], self.sample.units[some])
                for n in states.layers
            )
            return np.array([kernel.astype(np.float32) for kernel in each])

        return floats(kernels(self.states) @ kernels(self._other(other)).T)

    def _some(self, most: int) -> Array:
        if len(some := pairwise.first_rows(self.sample.units, most)) < 4:
            raise Defect(f"no four rows are in groups of up to {most:,}", "Name smaller groups")
        return some

    def rsa(self, layer: int, distances: Any) -> Estimate:
        """Spearman's ρ of a layer's cosine distances with those that you expect.

        `distances` is a symmetric matrix over the rows, or a function from the positions of some
        rows to their matrix. Of over 2,000 rows, that many are used.
        """
        some, rows = self._some(RSA_ROWS), len(self.states)
        if callable(distances):
            expected = distances(some)
        else:
            expected = symmetric(distances, rows)[np.ix_(some, some)]
        terms = pairwise.rsa(self.states.layer(layer)[some], expected, self.sample.units[some])
        note = f"from {len(some):,} of the {rows:,} rows" if len(some) < rows else ""
        return replace(self.sample.of_terms(terms.among(some, rows)), note=note)


def symmetric(distances: Any, count: int) -> Array:
    found = floats(plain(distances))
    if found.shape != (count, count) or not np.allclose(found, found.T):
        raise LayerclaimsError(
            f"The distances have the shape {found.shape}. They must be symmetric, without NaN, "
            f"and of the shape ({count}, {count})."
        )
    return found


def geometry(states: Any, *, group: Any = None, seed: int = 0) -> GeometryResult:
    """Measure the anisotropy and the dimension of each layer.

    `states` are from `read`, or any array of the shape (rows, layers, width). `group` is as for
    `probe`.
    """
    found = HiddenStates.of(states).grouped(group)
    sample = found.units.sample((), 2000, seed)
    return GeometryResult(found, measure(found), found.layers, found.depth, sample, group)
