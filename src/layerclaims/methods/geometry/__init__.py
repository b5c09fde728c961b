"""The shape of each layer's cloud of states, and how alike two clouds are.

`geometry` has the public function and its result. `layer_statistics` computes the arrays that the
result is made of, and `drafting` turns the result into a study. `in_study` and `similarity` give
the same statistics inside a study. There is no spec here: the only choices are the rows' groups
and the seed, which a study's set and `Analysis` already hold.
"""
