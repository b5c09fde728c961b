"""Hidden states: reading them from a model, and what every result by layer has in common.

`reading` has the public function `read`. It returns the `HiddenStates` of `states`, which remember
how they were made in a record from `source`. `inputs` joins states with the columns that a call in
a notebook gave, such as its labels.

`results` has the base class of the results of `probe` and `geometry`, and `layer_arrays` builds and
indexes their arrays.
"""
