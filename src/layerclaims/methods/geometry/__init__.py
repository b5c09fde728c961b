"""The shape of each layer's cloud of states, and how alike two clouds are.

`geometry` has the public function and its result. `in_study` and `similarity` give the same
statistics inside a study.
"""
