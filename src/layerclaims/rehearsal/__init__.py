"""Run a study's tests on simulated evidence, to learn what its claims can show before any is real.

A rehearsal asks two things of each claim: would noise alone support it, and how large must a real
effect be before it does? `running.rehearse` is the way in. It uses these terms:

- A *world* is one draw of simulated evidence (`simulated_evidence`). In a *placebo* there is no
  effect. In the other worlds, an effect of a known size is *planted*.
- A *round* runs the study's own tests in one world, in a worker process (`rounds`).
- A *trial* is what one round gave for one overall verdict (`trials`).
- A verdict's *history* is all its trials, with what they reveal about its statistic (`history`).

`stages` chooses the worlds, each stage in the light of the last: first placebos, then effects of
rising size, and then more of about the size at which the verdict changes. `summary` puts each
history into the line that the user reads, with the help of two modules:

- `doubtful_claims` decides whether the claim can be trusted as it is written. One ground for doubt
  is a test that checks whichever cell was luckiest, which `cherry_picking` detects.
- `power_analysis` finds the true values that support the claim four times in five. Where a
  statistic's precision does not depend on its value, `power_by_shifting` does so with few rounds.
"""
