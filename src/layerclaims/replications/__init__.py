"""Code that serves the replication of one published source.

- `cacioli` replicates a paper on how language models represent magnitudes.
- `shivendu` replicates a blog post on the geometry of sentence embeddings.
- `drawing` has the helpers that the figures of both share.

These packages use the library, and the library never imports them. Only the lists of public names,
such as `layerclaims.pairs`, pass on a few of their statistics.
"""
