"""Read users' tables, treebanks, TREC files and vectors, and download public data.

`tables` and `delimited` turn a file into rows, and `frames` does the same for a DataFrame.
`columns` and `cells` find and type a column. `texts` gives the texts that a model will read.
"""
