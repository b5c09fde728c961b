"""Read users' tables, treebanks, TREC runs and vectors, and download public data.

A table passes through these modules, in this order:

1. `delimited` (CSV and TSV) and `formats` (JSON, Parquet and xlsx) split a file into numbered rows.
2. `table_files` finds the header among those rows, checks them, and builds a `DataTable`, which
   `tables` defines: a DataFrame of the cells as they were written. `treebanks` builds one from a
   CoNLL-U file, and `frames` wraps the DataFrame that a notebook passes.
3. `columns` finds a column by its name, and `cells` reads its cells as texts, numbers or classes.
4. `texts` gives the texts that a model will read, and `spans` locates a target word in each.

Every row is either used or named in an error. That is why the readers of pandas are not called:
they cannot say on which line a row began, and they guess where a file is ambiguous.

The other modules stand apart. `states` defines what a model reads and what it gives back.
`embeddings` reads another tool's vectors, and `embedding_keys` matches them to a study's texts.
`runs` reads and writes TREC's run files. `downloads` fetches pinned files, and `corpus` turns those
into a public corpus.
"""
