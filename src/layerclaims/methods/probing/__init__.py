"""Linear probes: how well each layer's states predict a label, and along which direction.

`probes` has the public function and its result. `design` decides which rows are fitted and which
are scored, `fitting` fits one layer, and `inference` gives the intervals and p-values. `prober` and
`in_study` run the same probe inside a study.
"""
