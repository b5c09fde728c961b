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

_BLOCK = 2_000_000  # the most entries of shuffled data that are held at once


def _name_by_content(arrays: Sequence[Array]) -> str:
    """Name some data by their digest, so that only the very same data count as paired."""
    digest = hashlib.sha256()
    for array in arrays:
        # The bytes of an array of objects are only their addresses.
        values = array.astype(str) if array.dtype == object else array
        digest.update(values.tobytes())
    return digest.hexdigest()[:12]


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
    statistic
        A function that takes one array for each of `columns`, and returns a number or an array.
    columns
        Arrays with the rows along their first axis, which are resampled together.
    groups
        Each row's group, of shape (rows,), if the rows were sampled in groups.
    pairing
        A name for the rows. Give two calls the same name if their rows are the same things in the
        same order, so that their difference is paired. Without it, calls on different numbers are
        taken to be independent.
    resamples
        The number of resamples.
    rng
        The source of randomness. Pass `study.rng()` to use the registered seed.

    Returns
    -------
    Estimate
        An Estimate of the statistic's shape, with the expanded percentile interval (Hesterberg
        2015), which is wider for few rows or groups.

    Examples
    --------
    >>> import numpy as np
    >>> from layerclaims import controls
    >>> median = controls.bootstrap(np.median, np.arange(101), rng=np.random.default_rng(0))
    >>> float(median.value), bool(35 < median.low < 50 < median.high < 65)
    (50.0, True)
    """
    arrays = [np.asarray(column) for column in columns]
    if groups is None:
        units = None
        rows = len(arrays[0])
    else:
        units = np.unique(np.asarray(groups), return_inverse=True)[1]
        rows = len(units)
    seed = int(rng.integers(2**32))
    name = pairing or _name_by_content(arrays)
    sample = Sample((name,), name, rows, resamples, seed, groups=units)
    return sample.of_columns(statistic, *arrays)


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
    data
        What is shuffled, along its first axis, such as labels or magnitudes.
    statistic
        A function that takes the data in some order, and returns a number or an array. Chance must
        centre it on zero, so subtract the chance level from an accuracy.
    resamples
        The number of random orders.
    rng
        The source of randomness. Pass `study.rng()` to use the registered seed.
    vectorized
        Whether `statistic` takes many orders at once, along a new first axis, and returns their
        values along its last axis.

    Returns
    -------
    Estimate
        An Estimate of the statistic of the data as given, with a two-sided p-value. The given order
        counts as one of the orders, so p is at least 1 / (resamples + 1) (Phipson and Smyth 2010).
        Orders that give NaN are left out.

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
    step = max(1, _BLOCK // rows.size)
    blocks = []
    for start in range(0, resamples, step):
        orders = resampling.permutations(len(rows), resamples=min(step, resamples - start), rng=rng)
        if start > 0:
            orders = orders[1:]  # Only the first block keeps the order that was given.
        if vectorized:
            blocks.append(floats(statistic(rows[orders])))
        else:
            values = [floats(statistic(shuffled)) for shuffled in rows[orders]]
            blocks.append(np.stack(values, axis=-1))
    return resampling.permutation_test(np.concatenate(blocks, axis=-1))


def specification_curve(
    statistic: Callable[..., float | Estimate], choices: Mapping[str, Sequence[object]]
) -> "DataFrame":
    """Compute a statistic under every combination of analysis choices (Simonsohn et al. 2020).

    Parameters
    ----------
    statistic
        A function that takes one keyword for each choice, and returns a number or an Estimate of
        one number. A combination for which it raises MissingEvidence is left out, unless all are.
    choices
        The options of each choice, by the choice's name. No choice may be named "value".

    Returns
    -------
    DataFrame
        A DataFrame with one row for each combination, a column for each choice, and the statistic
        in the column "value".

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
        raise LayerclaimsError(
            'A choice cannot be named "value", since that is the column of the results. '
            "Give that choice another name."
        )
    rows = []
    refusals = []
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
    """A statistic of each group of dimensions, and of random groups of the same sizes.

    Attributes
    ----------
    observed : The statistic of each group, of the shape (groups,).
    null : The statistic of the random groups, of the shape (groups, partitions).
    """

    observed: Array
    null: Array

    def most_unusual(self) -> tuple[int, Estimate]:
        """Return the most extreme group's index, and its distance from its null in SDs.

        The p-value is the chance that any group is so extreme, so it allows for the search (the
        min-P method of Westfall and Young 1993).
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
    vectors
        An array of shape (..., width).
    statistic
        A function that takes the vectors cut to one group's dimensions, and returns a number.
    groups
        The dimensions of each group, such as `[range(64), range(64, 128)]`.
    partitions
        How many times the dimensions are dealt out at random.
    rng
        The source of randomness. Pass `study.rng()` to use the registered seed.
    vectorized
        Whether `statistic` instead takes the whole vectors and a 0/1 matrix of shape (sets, width),
        and returns one number for each set. It gets the sets in several blocks.

    Returns
    -------
    RandomDimensions
        A named tuple of `observed`, of shape (groups,), and `null`, of shape (groups, partitions).
        Its method `most_unusual()` returns the index of the most extreme group, and an Estimate of
        its distance from the null in standard deviations, whose p-value allows for the search.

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
    vectors = floats(vectors)
    width = vectors.shape[-1]
    masks = np.zeros((len(groups), width))
    for mask, group in zip(masks, groups, strict=True):
        mask[list(group)] = 1
    orders = resampling.permutations(width, resamples=partitions, rng=rng)
    block_count = min(len(orders), 1 + len(orders) * masks.size // _BLOCK)
    blocks = []
    for block in np.array_split(orders, block_count):
        shuffled_masks = geometry.shuffled(masks, block)
        if vectorized:
            blocks.append(floats(statistic(vectors, shuffled_masks)))
        else:
            blocks.append(floats([statistic(vectors[..., mask > 0]) for mask in shuffled_masks]))
    values = np.concatenate(blocks).reshape(len(orders), len(groups)).T
    return RandomDimensions(observed=values[:, 0], null=values[:, 1:])
