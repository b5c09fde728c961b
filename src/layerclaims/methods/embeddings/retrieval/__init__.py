"""Studies of retrieval: how well a query's embedding finds the documents that are relevant to it.

These modules take a study from its registration to a model's fixture:

- `schema` defines the registration's keys.
- `reading` and `judgements` read a user's files, and `corpora` a public corpus. Both give a
  `collection` of documents, queries and relevance judgements.
- `search` ranks the documents by a model's embeddings, and `imported_runs` takes the rankings of
  another search system instead.
- `reduction` turns either into the arrays of a fixture, which are mainly the ranks of the relevant
  documents.
- `kind` connects all that to a study.

These compute statistics from the fixture:

- `stored_search` turns the stored ranks into each query's nDCG, recall and so on.
- `measures` averages those over the queries.
- `changes` compares two such averages, after `baseline_checks` has made sure that an imported run
  is fit to be a baseline.
"""
