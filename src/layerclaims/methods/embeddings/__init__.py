"""Studies of embedding models, which turn each text into one vector.

- `pairs` asks how well the similarity of two sentences' vectors follows a human score.
- `retrieval` asks how well a query's vector finds the relevant documents.
- `comparison` serves both. It compares a candidate model, or a cheaper way to serve a model, with
  a baseline.

Users reach these through `layerclaims.pairs` and `layerclaims.retrieval`.
"""
