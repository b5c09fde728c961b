"""The shape of each layer's cloud of states, and how alike two clouds are.

`geometry` has the public function and its result, and `drafting` turns that result into a study.
`in_study` and `similarity` give the same statistics inside a study. There is no spec here: the
only choices are the rows' groups and the seed, which a study's set and `Analysis` already hold.
"""
