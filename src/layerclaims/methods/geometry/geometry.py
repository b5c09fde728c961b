"""Measure the shape of each layer's cloud of states, and whether two clouds are alike.

`measure` reduces the states to a few arrays by layer, which is all that a fixture need keep. A
`GeometryResult` turns those arrays into Estimates. Their intervals resample *units*, which are the
rows that must stay together because they share a group or a text.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from layerclaims._memo import memoise
from layerclaims._progress import Reporter
from layerclaims._schema import from_arguments
from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.claims.registration.schema import Analysis
from layerclaims.datasets.frames import TableLike
from layerclaims.errors import Defect, LayerclaimsError, MissingEvidence, unknown
from layerclaims.methods.geometry import drafting
from layerclaims.methods.geometry.layer_statistics import measure_layer
from layerclaims.methods.optional_attributes import MissingAttribute
from layerclaims.methods.reading.inputs import NotebookInputs
from layerclaims.methods.reading.layer_arrays import stack_layers
from layerclaims.methods.reading.results import LayerResult
from layerclaims.methods.reading.states import ColumnLike, HiddenStates, StatesLike, as_numpy
from layerclaims.methods.texts.drafts import ALREADY_IN_A_STUDY, Draft
from layerclaims.stats import intervals, pairwise, resampling
from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.pairwise import PairwiseTerms
from layerclaims.stats.sample import Sample
from layerclaims.stats.units import Units

# An RSA and a matrix of CKAs hold a number for every two rows, so they use at most this many.
MAX_RSA_ROWS = 2000
MAX_CKA_MATRIX_ROWS = 1000
# Each statistic is a property of `GeometryResult`, and counts as measured if this array is stored.
# The package's docstring lists the other places that a new statistic needs.
_ARRAY_OF_STATISTIC = {
    "anisotropy": "anisotropy/raw/summary",
    "standardised_anisotropy": "anisotropy/standardised/summary",
    "participation_ratio": "participation/summary",
    "intrinsic_dimension": "dimension/summary",
    "self_similarity": "self-similarity/raw",
}


class _UnmeasuredStatistic(MissingAttribute, MissingEvidence):
    """A statistic was not measured. In a study, that is evidence which `extract` can add."""


def measure(states: HiddenStates, *, dimension: bool = True, name: str = "geometry") -> Arrays:
    """Compute the arrays that a GeometryResult is made of, each with a first axis of layers.

    `dimension` adds the participation ratio and the intrinsic dimension. `name` labels the progress
    line.
    """
    layer_arrays = []
    with Reporter(name).counting(len(states.layers)) as advance:
        for layer in states.layers:
            arrays = measure_layer(states.layer(layer), states.units, with_dimension=dimension)
            layer_arrays.append(arrays)
            advance(1)
    return stack_layers(layer_arrays)


def geometry(
    states: StatesLike, *, group: ColumnLike | None = None, seed: int = 0
) -> "GeometryResult":
    """Measure the anisotropy and the dimension of each layer.

    Parameters
    ----------
    states : HiddenStates or array_like
        What `layerclaims.read` returned, or any array of the shape (rows, layers, width). An array
        of the shape (rows, width) is one layer.
    group : str or array_like, optional
        Each row's group, or the name of that column of the table that was read. The rows of a
        group were sampled together, so an interval resamples them together.
    seed : int, default 0
        The seed of the resamples.

    Returns
    -------
    GeometryResult
        Each statistic by layer, with its 95% interval.

    Examples
    --------
    Noise points in every direction. One large dimension crowds the second layer into a cone, which
    goes away once the dimensions are standardised:

    >>> import numpy as np
    >>> import layerclaims as lc
    >>> states = np.random.default_rng(0).standard_normal((200, 2, 8))
    >>> states[:, 1, 3] += 8
    >>> shape = lc.geometry(states)
    >>> np.abs(shape.anisotropy.value).round(1)
    array([0. , 0.9])
    >>> np.abs(shape.standardised_anisotropy.value).round(1)
    array([0., 0.])
    """
    analysis = from_arguments(Analysis, {"seed": seed})
    inputs = NotebookInputs.of(HiddenStates.of(states), {"group": group})
    grouped = inputs.states
    sample = grouped.units.sample((), analysis.resamples, analysis.seed)
    return GeometryResult(grouped, measure(grouped), grouped.layers, grouped.depth, sample, inputs)


@dataclass(frozen=True, eq=False, repr=False)
class GeometryResult(LayerResult):
    """The shape of each layer's cloud of states.

    `layerclaims.geometry` and `texts.geometry` return this. Each statistic is an Estimate by layer,
    whose 95% interval is of the population's value and resamples groups. Anything by layer is
    indexed by the layer's own number, and is NaN where the layer was not read.

    A result has only the statistics that were measured. `self_similarity` needs target words. In a
    study, `participation_ratio` and `intrinsic_dimension` need ``dimension = true``.

    Attributes
    ----------
    states : HiddenStates
        The states that were measured. In a study, they have only the layers in the set's `vectors`,
        and their rows are in the file's order.
    layers : sequence of int
        The numbers of the layers that were measured. Layer 0 is the embeddings.
    depth : int
        The number of layers that the model has, counting the embeddings.

    Examples
    --------
    The second layer is the first with a large constant in dimension 3. That dimension makes nearly
    all of its anisotropy, and CKA finds the two layers alike:

    >>> import numpy as np
    >>> import layerclaims as lc
    >>> first = np.random.default_rng(0).standard_normal((200, 8))
    >>> second = first + 8 * (np.arange(8) == 3)
    >>> shape = lc.geometry(np.stack([first, second], axis=1))
    >>> int(shape.dimension_shares[1].argmax())
    3
    >>> round(float(shape.cka(0, 1)), 2)
    1.0
    >>> hasattr(shape, "self_similarity")
    False
    """

    _states: HiddenStates  # Their rows are in the order of `_arrays` and `_sample`.
    _arrays: Arrays  # The docstring of `layer_statistics` lists them.
    layers: Sequence[int]
    depth: int
    _sample: Sample  # It resamples the rows. Its `units` give the number of each row's unit.
    _inputs: NotebookInputs | None = None  # The call's data in a notebook, and None in a study.
    # A fixture has an order of its own, in which row i is the user's row `_order[i]`. None means
    # that the two orders are the same. Everything public takes and gives rows in the user's order.
    _order: Array | None = None

    @property
    def states(self) -> HiddenStates:
        """The states that were measured, with their rows in the order of the user's table."""
        if self._order is None:
            return self._states
        return self._states[np.argsort(self._order)]

    @property
    def names(self) -> list[str]:
        """The statistics that were measured, which the table and the plot show."""
        return [name for name, key in _ARRAY_OF_STATISTIC.items() if key in self._arrays]

    def estimate(self, name: str) -> Estimate:
        """Return a statistic by its name.

        Parameters
        ----------
        name : str
            One of `names`, such as "anisotropy".

        Returns
        -------
        Estimate of shape (layers,)
            The statistic, with its 95% interval.
        """
        if name not in self.names:
            raise LayerclaimsError(f"{unknown('metric', name, self.names)}.")
        estimate: Estimate = getattr(self, name)
        return estimate

    @property
    def anisotropy(self) -> Estimate:
        """The mean cosine of two different rows, by layer (Ethayarajh 2019)."""
        return self._mean_cosine("raw")

    @property
    def standardised_anisotropy(self) -> Estimate:
        """The anisotropy once each dimension has a mean of 0 and a variance of 1, by layer.

        It is the control for a few large dimensions (Timkey and van Schijndel 2021).
        """
        return self._mean_cosine("standardised")

    @property
    def dimension_shares(self) -> Array:
        """Each dimension's share of the mean cosine, of the shape (layers, width)."""
        contributions = self._array("by-dimension")
        return ratio(contributions, contributions.sum(axis=1, keepdims=True))

    @property
    def activations(self) -> Array:
        """The largest absolute activation and the median one, of the shape (layers, 2)."""
        return self._array("activations")

    @property
    def participation_ratio(self) -> Estimate:
        """How many dimensions the variance is spread over, by layer.

        It is (Σλ)² / Σλ² of the covariance's eigenvalues. A sample understates it, so most of the
        interval lies above the value.
        """
        self._require("participation_ratio")
        # Each row lowers the ratio by its square along a wide direction, so the rows' influences
        # are skewed as a χ² is, by √8. A few units can hide that, so the interval always allows it.
        log_ratio = self._estimate_from_terms("participation", skew=-(8**0.5))
        return cast(Estimate, np.exp(log_ratio))

    @property
    def intrinsic_dimension(self) -> Estimate:
        """The TwoNN dimension, by layer (Facco et al. 2017).

        It is measured among up to 5,000 rows, and depends on their number.
        """
        self._require("intrinsic_dimension")
        return self._estimate_from_terms("dimension")

    @property
    def self_similarity(self) -> Estimate:
        """The mean cosine of a target word with itself in other texts, by layer.

        Each word that has two texts or more counts once (Ethayarajh 2019).
        """
        return self.of_words("raw")

    @memoise
    def of_words(self, scaling: Literal["raw", "standardised"]) -> Estimate:
        """Return the `self_similarity` of the states as they are, or once they are standardised.

        Parameters
        ----------
        scaling : Literal["raw", "standardised"]
            With "standardised", each dimension first gets a mean of 0 and a variance of 1.

        Returns
        -------
        Estimate of shape (layers,)
            The mean over the words that have two texts or more. Its interval resamples words.
        """
        self._require("self_similarity")
        if scaling not in ("raw", "standardised"):
            raise LayerclaimsError(f"{unknown('scaling', scaling, ['raw', 'standardised'])}.")
        cosines = self._array(f"self-similarity/{scaling}")  # (layers, rows)
        is_used = np.asarray(~np.isnan(cosines).all(axis=0))
        if not is_used.any():
            defect = Defect("no target word is in two different texts", "Use each word in several")
            return Estimate.undefined(defect, len(cosines))
        # Make each word one group, and weight its rows so that each word counts once.
        words = self._states.units.words or []
        by_word = Units([f"row {row}" for row in range(len(words))], words)
        sample = by_word.sample(self._sample.path, self._sample.resamples, self._sample.seed)
        share_of_word = 1 / np.bincount(by_word.numbers)[by_word.numbers[is_used]]

        def mean_over_words(weights: Array) -> Array:
            return resampling.mean(cosines[:, is_used], weights * share_of_word)

        return self.explained(sample.estimate(mean_over_words, is_used))

    def cka(
        self, layer: int, other_layer: int | None = None, other: StatesLike | None = None
    ) -> Estimate:
        """Measure how alike two layers represent the rows, by debiased linear CKA.

        Pairs of rows from one group are left out, as they would raise it.

        Parameters
        ----------
        layer : int
            A layer of these states.
        other_layer : int, optional
            The layer to compare it with. By default it has the same number.
        other : HiddenStates or array_like, optional
            The states that have `other_layer`, such as another model's of the same rows, in the
            same order as `states`. By default they are these.

        Returns
        -------
        Estimate
            One number, with its 95% interval. It is 1 for layers that are alike, and near 0 for
            unrelated ones.
        """
        if other_layer is None:
            other_layer = layer
        units = self._sample.units
        vectors = self._states.layer(layer)
        other_vectors = self._states_to_compare(other).layer(other_layer)
        terms = pairwise.cka(vectors, other_vectors, units)
        is_grouped = units.max() + 1 < len(units)
        note = "pairs of rows from one group or text are left out" if is_grouped else ""
        return replace(self._sample.of_pairwise_terms(terms), note=note)

    def cka_matrix(self, other: StatesLike | None = None) -> Array:
        """Compute the `cka` of every layer with every other, among up to 1,000 rows.

        Parameters
        ----------
        other : HiddenStates or array_like, optional
            Other states of the same rows, in the same order as `states`. Their layers give the
            columns. By default they are these.

        Returns
        -------
        ndarray of shape (len(states.layers), len(other.layers))
            The values, with no intervals.
        """
        rows = self._row_subset(MAX_CKA_MATRIX_ROWS)
        units = self._sample.units[rows]

        def kernels(states: HiddenStates) -> Array:
            """Return a flat kernel for each layer, such that the dot product of two is their CKA.

            The shape is (layers, rows²).
            """
            by_layer = []
            for layer in states.layers:
                kernel = pairwise.kernel(states.layer(layer)[rows], units)
                by_layer.append(kernel.astype(np.float32))
            return np.array(by_layer)

        row_kernels = kernels(self._states)
        column_kernels = kernels(self._states_to_compare(other))
        return floats(row_kernels @ column_kernels.T)

    def rsa(self, layer: int, distances: ArrayLike | Callable[[Array], Array]) -> Estimate:
        """Correlate a layer's cosine distances with the distances that you expect.

        Parameters
        ----------
        layer : int
            A layer of these states.
        distances : array_like of shape (rows, rows), or callable
            A symmetric matrix over the rows, or a function from the positions of some rows to
            their matrix. Rows are in the order of `states`, which in a study is the file's.

        Returns
        -------
        Estimate
            Spearman's ρ over the pairs of rows, with its 95% interval. Of over 2,000 rows, that
            many are used.
        """
        rows = self._row_subset(MAX_RSA_ROWS)
        row_count = len(self._states)
        vectors = self._states.layer(layer)[rows]
        users_rows = rows if self._order is None else self._order[rows]
        if callable(distances):
            expected = distances(users_rows)
        else:
            expected = distance_matrix(distances, row_count)[np.ix_(users_rows, users_rows)]
        terms = pairwise.rsa(vectors, expected, self._sample.units[rows])
        note = f"from {len(rows):,} of the {row_count:,} rows" if len(rows) < row_count else ""
        return replace(
            self._sample.of_pairwise_terms(terms.within_table(rows, row_count)), note=note
        )

    @property
    def _title(self) -> str:
        return f"Geometry of {len(self._states):,} rows. Intervals are 95%."

    def _reasons_for_missing(self) -> dict[str, str]:
        """Map each statistic that was not measured to the way to get it."""
        remedies = {}
        for statistic in _ARRAY_OF_STATISTIC.keys() - self.names:
            if statistic == "self_similarity":
                remedies[statistic] = remedies["of_words"] = "Read a `target` or a `span`"
            else:
                remedies[statistic] = "Set dimension = true for this set, and extract again"
        return remedies

    def _missing_attribute(self, name: str) -> MissingAttribute:
        remedy = self._reasons_for_missing()[name]
        return _UnmeasuredStatistic(
            f"The evidence lacks `{name}`, which was not measured. {remedy}."
        )

    def _array(self, key: str) -> Array:
        """Return a stored array, indexed by the layers' own numbers."""
        if key not in self._arrays:
            raise MissingEvidence(f"The evidence lacks {key}. Extract again.")
        return floats(self.by_layer(self._arrays[key]))

    @memoise
    def _estimate_from_terms(self, key: str, skew: float = 0) -> Estimate:
        """Build an Estimate by layer from the terms that `measure_layer` kept under this key.

        The terms are the sample's value, the unbiased centre of its interval, a correction to its
        variance, and how far each row moves it. `PairwiseTerms` defines them. The interval allows
        at least for influences whose skewness is `skew`.
        """
        value, centre, excess = self._array(f"{key}/summary").T
        terms = PairwiseTerms(value, centre, excess, self._array(f"{key}/influence"))
        return self.explained(self._sample.of_pairwise_terms(terms, skew))

    def _mean_cosine(self, scaling: str) -> Estimate:
        """Estimate the mean cosine of the "raw" or the "standardised" states.

        Its true value is the squared norm of the mean direction. A first-order interval is too
        short for a square near zero, so its upper end is widened, though never to above 1.
        """
        cosine = self._estimate_from_terms(f"anisotropy/{scaling}")
        row_count = len(self._states)
        _, unbiased_cosine, _ = self._array(f"anisotropy/{scaling}/summary").T
        # The squared norm of the sample's mean direction is the mean cosine over all pairs of rows,
        # if that includes each row's cosine of 1 with itself.
        squared_norm = (1 + (row_count - 1) * cosine.value) / row_count
        widened_high = intervals.of_squared_norm(unbiased_cosine, cosine.high, squared_norm)
        ceiling = np.maximum(cosine.high, 1)  # An end that was already above 1 stays where it was.
        return replace(cosine, high=np.minimum(widened_high, ceiling))

    def _states_to_compare(self, other: StatesLike | None) -> HiddenStates:
        """Return the states to compare with, by default these, in the order of `_states`."""
        if other is None:
            return self._states
        other_states = HiddenStates.of(other)
        if len(other_states) != len(self._states):
            raise LayerclaimsError(
                "The two sets of states must be of the same rows. Read one table."
            )
        return other_states if self._order is None else other_states[self._order]

    def _row_subset(self, limit: int) -> Array:
        """Pick the positions of up to `limit` rows, in whole groups.

        A CKA or an RSA is undefined for fewer than 4 rows, so a smaller subset raises a Defect.
        """
        rows = pairwise.first_rows(self._sample.units, limit)
        if len(rows) < 4:
            reason = f"a sample of whole groups, with up to {limit:,} rows, has fewer than 4 rows"
            raise Defect(reason, "Name smaller groups")
        return rows

    def _draft_of_metric(self, name: str, metric: str, rows: TableLike | None) -> Draft:
        """Draft a study of the statistic `metric` for `register`, on any new `rows` or on these.

        The study's `name` goes unused, as nothing in a study of geometry is named after it.
        """
        if self._inputs is None:
            raise LayerclaimsError(ALREADY_IN_A_STUDY)
        return drafting.draft(self._inputs, self._sample.seed, metric, rows)


def distance_matrix(distances: ArrayLike, count: int) -> Array:
    """Convert a user's distances to a matrix of the shape (count, count), or refuse them."""
    matrix = floats(as_numpy(distances))
    if matrix.shape != (count, count) or not np.allclose(matrix, matrix.T):
        raise LayerclaimsError(
            f"The distances have the shape {matrix.shape}. They must be symmetric, without NaN, "
            f"and of the shape ({count}, {count})."
        )
    return matrix
