"""The analyses, with one folder for each subject.

A folder has its public functions, its spec, its result class and its figures. Its `in_study` module
gives the same result inside a study's tests.

- `reading` gets a model's hidden states in a notebook, and `probing` and `geometry` analyse them.
- `interventions` edits a model as it runs, or reads out what it computes.
- `texts` is the kind of study in which all of those are registered side by side.
- `embeddings` has the kinds of study for sentence pairs and for retrieval.
- `magnitudes` has the kind of study that puts numbers into templates.

`registry` lists the kinds of study. `sets` has what they share if their data come in named sets,
and `project_code` runs the functions that users write for a study.
"""
