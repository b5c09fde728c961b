"""Controls for any statistic: would it look the same by chance, or under other choices?"""

import hashlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from layerclaims.errors import LayerclaimsError, MissingEvidence
from layerclaims.stats import geometry, resampling
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.sample import Sample

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = ["bootstrap", "permutation_test", "random_dimensions", "specification_curve"]
_BLOCK = 2_000_000  # entries of the orders that are held at once


def _content(array: Array) -> bytes:
    return (array.astype(str) if array.dtype == object else array).tobytes()


def bootstrap(
    statistic: Callable[..., ArrayLike],
    *columns: ArrayLike,
    groups: ArrayLike | None = None,
    pairing: str | None = None,
    resamples: int = 2000,
    rng: np.random.Generator,
) -> Estimate:
    """Give any statistic a 95% interval, by resampling rows or their groups.

    Parameters
    ----------
    statistic : A function that takes one array for each of `columns`, and returns a number or an
        array.
    columns : Arrays with the rows along their first axis, which are resampled together.
    groups : Each row's group, of shape (rows,), if the rows were sampled in groups.
    pairing : A name for the rows. Give two calls the same name if their rows are the same things in
        the same order, so that their difference is paired. Without it, calls on different numbers
        are taken to be independent.
    resamples : The number of resamples.
    rng : The source of randomness. Pass `study.rng()` to use the registered seed.

    Returns
    -------
    An Estimate of the statistic's shape, with a percentile interval that is widened for few rows or
    groups.

    Examples
    --------
    >>> import numpy as np
    >>> from layerclaims import controls
    >>> median = controls.bootstrap(np.median, np.arange(101), rng=np.random.default_rng(0))
    >>> float(median.value), bool(35 < median.low < 50 < median.high < 65)
    (50.0, True)
    """
    arrays = [np.asarray(each) for each in columns]
    units = None if groups is None else np.unique(np.asarray(groups), return_inverse=True)[1]
    rows, seed = len(arrays[0] if units is None else units), int(rng.integers(2**32))
    name = pairing or hashlib.sha256(b"".join(_content(each) for each in arrays)).hexdigest()[:12]
    return Sample((name,), name, rows, resamples, seed, groups=units).of_columns(statistic, *arrays)


def permutation_test(
    data: ArrayLike,
    statistic: Callable[[Array], ArrayLike],
    *,
    resamples: int = 2000,
    rng: np.random.Generator,
    vectorized: bool = False,
) -> Estimate:
    """Test whether a statistic is further from zero than it is with the data shuffled.

    Parameters
    ----------
    data : What is shuffled, along its first axis, such as labels or magnitudes.
    statistic : A function that takes the data in some order, and returns a number or an array.
        Chance must centre it on zero, so subtract the chance level from an accuracy.
    resamples : The number of random orders.
    rng : The source of randomness. Pass `study.rng()` to use the registered seed.
    vectorized : Whether `statistic` takes many orders at once, along a new first axis, and returns
        their values along its last axis.

    Returns
    -------
    An Estimate of the statistic of the data as given, with a two-sided p-value. The given order
    counts as one of the orders, so p is at least 1 / (resamples + 1). Orders that give NaN are left
    out.

    Examples
    --------
    >>> import numpy as np
    >>> from layerclaims import controls
    >>> sizes = np.arange(20)
    >>> def correlation(norms):
    ...     return np.corrcoef(sizes, norms)[0, 1]
    >>> rng = np.random.default_rng(0)
    >>> controls.permutation_test(np.sqrt(sizes), correlation, resamples=99, rng=rng)
    <Estimate 0.9653, p = 0.01>
    """
    rows = np.asarray(data)
    step, found = max(1, _BLOCK // rows.size), []
    for start in range(0, resamples, step):
        orders = resampling.permutations(len(rows), resamples=min(step, resamples - start), rng=rng)
        shuffled = rows[orders[1:] if start else orders]
        if vectorized:
            found.append(floats(statistic(shuffled)))
        else:
            found.append(np.stack([floats(statistic(each)) for each in shuffled], axis=-1))
    return resampling.permutation_test(np.concatenate(found, axis=-1))


def specification_curve(
    statistic: Callable[..., float | Estimate], choices: Mapping[str, Sequence[object]]
) -> "DataFrame":
    """Compute a statistic under every combination of analysis choices (Simonsohn et al. 2020).

    Parameters
    ----------
    statistic : A function that takes one keyword for each choice, and returns a number or an
        Estimate of one number. A combination for which it raises MissingEvidence is left out,
        unless all are.
    choices : The options of each choice, by the choice's name. No choice may be named "value".

    Returns
    -------
    A DataFrame with one row for each combination, a column for each choice, and the statistic in
    the column "value".

    Examples
    --------
    >>> import numpy as np
    >>> from layerclaims import controls
    >>> def centre(average, limit):
    ...     return getattr(np, average)([x for x in (1, 2, 6, 31) if x < limit])
    >>> controls.specification_curve(centre, {"average": ["mean", "median"], "limit": [10, 99]})
      average limit  value
    0    mean    10    3.0
    1    mean    99   10.0
    2  median    10    2.0
    3  median    99    4.0
    """
    import pandas as pd

    if "value" in choices:
        raise LayerclaimsError('"value" names the result. Give that choice another name.')
    rows, refusals = [], []
    for options in itertools.product(*choices.values()):
        chosen = dict(zip(choices, options, strict=True))
        try:
            result = statistic(**chosen)
            value = result.value if isinstance(result, Estimate) else result
            rows.append(chosen | {"value": float(value)})
        except MissingEvidence as refusal:
            refusals.append(refusal)
    if refusals and not rows:
        raise refusals[0]
    return pd.DataFrame(rows, columns=[*choices, "value"], dtype=object).astype({"value": float})


class RandomDimensions(NamedTuple):
    """A statistic of each group of dimensions, and of random groups of the same sizes."""

    observed: Array  # (groups,)
    null: Array  # (groups, partitions)

    def most_unusual(self) -> tuple[int, Estimate]:
        """Which group is most extreme, and its distance from its null in standard deviations.

        The p-value is that of some group being so extreme, so it allows for the search.
        """
        return resampling.most_unusual(np.column_stack([self.observed, self.null]))


def random_dimensions(
    vectors: ArrayLike,
    statistic: Callable[..., ArrayLike],
    groups: Sequence[Sequence[int]],
    *,
    partitions: int = 2000,
    rng: np.random.Generator,
    vectorized: bool = False,
) -> RandomDimensions:
    """Compare groups of dimensions with random groups of the same sizes.

    Parameters
    ----------
    vectors : An array of shape (..., width).
    statistic : A function that takes the vectors cut to one group's dimensions, and returns a
        number.
    groups : The dimensions of each group, such as `[range(64), range(64, 128)]`.
    partitions : How many times the dimensions are dealt out at random.
    rng : The source of randomness. Pass `study.rng()` to use the registered seed.
    vectorized : Whether `statistic` instead takes the whole vectors and a 0/1 matrix of shape
        (sets, width), and returns one number for each set. It gets the sets in several blocks.

    Returns
    -------
    A named tuple of `observed`, of shape (groups,), and `null`, of shape (groups, partitions). Its
    method `most_unusual()` returns the index of the most extreme group, and an Estimate of its
    distance from the null in standard deviations, whose p-value allows for the search.

    Examples
    --------
    >>> import numpy as np
    >>> from layerclaims import controls
    >>> rng = np.random.default_rng(0)
    >>> vectors = rng.standard_normal((100, 64))
    >>> vectors[:, :8] *= 3
    >>> groups = [range(8), range(8, 16)]
    >>> compared = controls.random_dimensions(vectors, np.std, groups, partitions=99, rng=rng)
    >>> group, distance = compared.most_unusual()
    >>> group, bool(distance.pvalue < 0.05)
    (0, True)
    """
    whole = floats(vectors)
    masks = np.zeros((len(groups), whole.shape[-1]))
    for mask, group in zip(masks, groups, strict=True):
        mask[list(group)] = 1
    orders = resampling.permutations(whole.shape[-1], resamples=partitions, rng=rng)

    def of_sets(sets: Array) -> ArrayLike:
        if vectorized:
            return statistic(whole, sets)
        return floats([statistic(whole[..., each > 0]) for each in sets])

    blocks = np.array_split(orders, min(len(orders), 1 + len(orders) * masks.size // _BLOCK))
    flat = np.concatenate([floats(of_sets(geometry.shuffled(masks, each))) for each in blocks])
    values = flat.reshape(len(orders), len(groups)).T
    return RandomDimensions(values[:, 0], values[:, 1:])
