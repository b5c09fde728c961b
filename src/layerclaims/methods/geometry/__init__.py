"""The shape of each layer's cloud of states, and how alike two clouds are.

`geometry` has the public function and its result. `layer_statistics` computes the arrays that the
result is made of, and `drafting` turns the result into a study. `in_study` and `similarity` give
the same statistics inside a study. There is no spec here: the only choices are the rows' groups
and the seed, which a study's set and `Analysis` already hold.

To add a statistic by layer:

1. Compute its arrays in `layer_statistics.measure_layer`, and list them in
   docs/reference/formats.md. An array with an entry for each row should have "influence" in its key
   if it may be summed by text, as `methods.texts.reduction` does for a set that reads every token.
2. Give `GeometryResult` a property for it, an entry in `_ARRAY_OF_STATISTIC` and a remedy in
   `_reasons_for_missing`. Older fixtures will lack the arrays, and do not go stale for that.
3. Give it a function in `in_study`, and export that from `layerclaims.texts`.
4. In `methods.texts.kind`, count any arrays by row in `Texts.size`. A corpus keeps the Estimates
   of step 2, but keeps a plain array only if `_CORPUS_GEOMETRY_ARRAYS` lists it.
"""
