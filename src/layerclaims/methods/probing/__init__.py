"""Linear probes: how well each layer's states predict a label, and along which direction.

`probes` has the public function and its result. A call passes through the other modules in order:

1. `spec` describes the probe, and `labels` turns what it predicts into classes or quantities.
   `label_checks` refuses labels that are probably mistakes.
2. `planning` decides which rows are fitted and which are scored, and writes that down as a
   `design`. It asks `target_words` whether the rows of each word must stay together. `transfer`
   makes the design under which a fitted probe scores other rows.
3. `fitting` fits each layer, to the true labels and to the shuffled ones that `labellings` draws.
   The solvers themselves are in `layerclaims.stats.probing`.
4. `inference` gives the intervals and p-values, unless `diagnostics` finds that the design cannot
   support them.

`drafting` turns a notebook's result into a study. Inside a study, `prober` fits the same probe
during extraction, `control_task` adds its baselines, and `in_study` has the functions that a
claim's test calls.
"""
