"""Linear probes: how well each layer's states predict a label, and along which direction.

`spec` describes one probe, and `probes` has the public function and its result. `design` decides
which rows are fitted and which are scored, `fitting` fits the layers, and `inference` gives the
intervals and p-values. `drafting` turns a notebook's result into a study, and `prober` and
`in_study` run the same probe inside one.
"""
