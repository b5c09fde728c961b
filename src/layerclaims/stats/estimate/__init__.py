"""`Estimate`, the result that every estimator returns and every claim checks.

An Estimate behaves like a NumPy array that carries its confidence intervals along. `core` defines
the class, and each of its methods hands the work to one of the other modules:

- `fields` holds the data. The other modules are written against its class, `EstimateFields`, so
  that none of them has to import `core`.
- `propagation` gives an interval to a function of Estimates, by applying it to every replicate.
- `search` widens intervals for an entry that was picked by looking at the values.
- `entries` indexes, joins and rearranges entries, each of which keeps its own interval.
- `arithmetic` and `numpy_functions` implement NumPy's two protocols, for ufuncs and for all other
  functions. `operations` lists which rule each function follows, and `calls` repeats a call with
  other arrays in the place of its Estimates.
- `display` prints an Estimate and turns it into a DataFrame.
"""

from layerclaims.stats.estimate.core import Estimate, RoundedNumber

__all__ = ["Estimate", "RoundedNumber"]
