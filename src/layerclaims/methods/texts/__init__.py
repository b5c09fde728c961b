"""The kind of study whose data are tables of texts, with `kind = "texts"` in its registration.

A model reads each row of a *set* as one vector at each layer. The study measures the geometry of
those vectors, and may register probes and measurements on them. An *experiment*, such as patching,
has a table of its own and runs the model itself. The methods are in the folders beside this one,
and this package connects them to a study.

- `schema` and `tables` declare the registration's keys, and `corpora` lists the public tables.
- `inputs` reads the data and digests it, and `description` puts the study into words, with
  the text for a paper from `methods_text`.
- `kind` turns a model's states into a fixture, running any function of the user's through
  `measuring`. `placebo` simulates states for a rehearsal.
- `reduction` and `summaries` say how arrays and estimates are stored in the fixture.
- `stored` gives a test the rows, vectors and measurements of a set, and resamples its rows.
- `drafts` describes a study that `layerclaims.register` is about to write.
"""
