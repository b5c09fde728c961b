"""`layerclaims.register`, which turns a notebook's result into a study that pytest runs.

The result itself supplies a `Draft`: its data, its method's spec, and the Python that computes its
statistic (see `layerclaims.methods.texts.drafts`). The modules here add the rest, and `register`
calls them in this order:

1. `study_models` lists the models in which the claim must hold.
2. `claim` makes the claim from the user's criterion.
3. `new_rows` checks any rows on which the claim is to be made in advance.
4. `files` lays out the data, the registration and the test, and writes them.
5. `evidence` makes the fixtures of a post hoc study.
"""
