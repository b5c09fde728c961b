"""Run a study's tests on placebos and on planted effects, to see what its claims can show.

A *world* is one draw of simulated evidence (`worlds`). A *round* runs the study's own tests in one
world, in a worker process (`rounds`), and gives a *trial* for each overall verdict (`trials`). A
verdict's trials make up its `history`. `running` decides which worlds to play, and then asks two
questions of each history:

- `doubts`: can the claim be trusted as it is written? `picks` finds a test that chooses its cell.
- `answers`: which true values support the claim four times in five? `shifting` finds them for a
  statistic whose precision does not depend on its value.
"""
