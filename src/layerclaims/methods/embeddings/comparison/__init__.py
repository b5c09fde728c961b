"""Compare a candidate model, or a cheaper way to serve it, with a baseline.

Studies of pairs and of retrieval share three modules:

- `options` describes the ways to serve a model: at which layer, width and precision.
- `differences` subtracts a baseline's score from a candidate's.
- `gate` finds the cheapest option that passes a claim, and plots quality against cost.

`pair_exhibits` and `retrieval_exhibits` hold the public functions that a test file calls to put
those tables and charts in its report.
"""
