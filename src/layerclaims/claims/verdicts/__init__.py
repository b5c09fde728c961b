"""Turn what a claim's test measured into a verdict, and decide which verdicts fail the run.

Follow one claim: "a probe reads the tense with an AUC above 0.7, at most layers of two models".

1. `plan` lists the claim's *cells*, one for each model, layer and part, and its *overall verdicts*,
   one for each cohort of models. `layerclaims.pytest_plugin` makes a pytest item of each.
2. The test of one cell calls `claim.check(auc)`. `checked_statistic` reduces that argument to the
   one number that the criterion is about. `profiles` does so for a claim about the shape of a
   curve, and `lost_intervals` notices a number that lost its confidence interval on the way.
3. `judging` applies the criterion. It asks `defects` whether the number can be trusted at all, and
   `conditions` whether it lies above 0.7. If the interval straddles 0.7, the cell is inconclusive,
   and `sample_size` estimates how much more data would decide it.
4. `cell_verdict` stores the outcome in a `Cell`. Before that, `gate_sanity_checks` takes the
   verdict away from a claim that is meant to stop bad models but could not have failed.
5. `overall_verdict` combines the cells into an `Overall`, by the counting rules in `quorum`. Both
   kinds of result are defined in `results`.
6. `gate` decides whether a result fails the run, which depends on the mode of the run (`modes`).
   A claim that is not supported is a finding, and need not fail anything. What does fail is a
   verdict that differs from the project's `record` of accepted verdicts, or a claim that is marked
   `must_hold` and is not supported. `gate_explanations` words the details.
7. `pytest --claims-record` writes the run's verdicts into the record, through `recording`.

Two more modules qualify a verdict in the report, and never change it. `robustness` says whether it
survives its variants and controls, and `preregistration_status` whether it was really predicted.

The word "gate" has two senses here. In `gate` and `gate_explanations` it is the decision to fail a
run, which is strictest under `pytest --claims-gate`. In `gate_sanity_checks` it is a single claim
that is meant to stop a bad model.
"""
