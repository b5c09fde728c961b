"""Statistics on plain arrays, with NumPy and SciPy. Nothing here knows of models or studies.

Observations lie along the last axis unless a docstring says otherwise, and the other axes
broadcast. Work is in float64, except in probes and in search, which use float32 too. A statistic
that is undefined is NaN, and has no verdict. A *unit* is what was sampled independently: a row, or
a group of rows. Intervals are at the 95% level, which `origins.TAILS` sets.
docs/explanation/statistics.md lists the sources.

The result:

- `estimate` has `Estimate`, a value with its interval, which every estimator returns.
- `labels`, `origins`, `scenarios` and `replicates` are parts of an Estimate: its axes, what it
  resampled, its value at chance, and the replicates of a large grid.
- `choices` remembers the rows that chose a cell, and `watched_frames` logs reads of a DataFrame.

Intervals and tests:

- `units` finds which rows were sampled together, and `sample` bootstraps them.
- `resampling` draws resamples and permutations, `splitting` draws folds and shuffles of labels,
  and `directions` draws random directions.
- `intervals`, `skew` and `pvalues` hold the formulas for intervals and p-values. `means` applies
  them to a grid of means.
- `interval_methods` says in words how an estimate's interval was made.
- `controls` is the public interface for a user's own statistic.

The statistics themselves:

- `correlation`, `moments` and `scaling` have correlations and power-law exponents.
- `geometry`, `dispersion` and `pairwise` describe a cloud of vectors.
- `features`, `probing` and `metrics` fit linear probes and score them.
- `quantising`, `searching` and `ranking` store embeddings, search them and score the rankings.

`noise` and `power` serve rehearsals on simulated evidence, and `arrays` serves everything.
"""
