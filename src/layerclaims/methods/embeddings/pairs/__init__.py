"""Studies of sentence pairs: how well the similarity of two embeddings follows a human score.

These modules take a study from its registration to a model's fixture:

- `schema` defines the registration's keys.
- `reading` reads pairs from a user's file, and `corpora` from STS-B or SNLI.
- `kind` connects them to a study.
- `reduction` turns a model's states into the arrays of its fixture.

These compute statistics from the fixture:

- `similarity` follows the pairs' cosines through the layers.
- `widths` reads their similarities at another width, layer or precision.
- `measures` scores those similarities, and compares the score with a baseline's.
- `rows` gives the pairs themselves as a table.

A fixture stores the pairs in the order of a hash of their sentences, so that shuffling a file's
rows changes nothing. Every array is in that order unless a function has an `order` argument.
"""
