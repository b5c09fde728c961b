"""Everything between a registered claim and its verdict.

`registration` parses and locks what a study fixes in advance. `evidence` is the format of a
fixture, and `pipeline` makes one from a model or a file. `study` joins a registration to its
fixtures, and `verdicts` judges a statistic, records the verdict and runs the gate.

Nothing here names a method. It knows them through the interface in `study.kind`.
"""
