"""Studies of values in templates: how the spread of a number's states grows with the number.

Each value, of magnitude n, is written into several template sentences. The spread of its states
over those templates is V, and the exponent α is the slope of log V on log n (Cacioli 2026). That
paper calls a template a carrier, and so do some public keywords.

`schema` is the registration, `kind` makes the stimuli, and `reduction` packs their states into a
fixture. `vectors` unpacks them again for the statistics. `exponents` computes V and α under the
analysis choices of `choices`. `controls` has the permutation tests and the specification curve,
and `comparisons` relates α and V to depth, to another model and to a covariate. The module
`layerclaims.magnitudes` exports the public functions.
"""
