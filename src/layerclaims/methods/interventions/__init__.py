"""Experiments that run a model: scoring, the logit lens, attention, and every kind of edit.

Each method is one module with its spec and its public function: `readouts`, `patching`, `tracing`,
`ablation`, `steering` and `custom_edits`. `methods.catalogue` lists them. A call takes this
path:

1. The public function, or a study's TOML table, builds a spec (`spec`).
2. `tables` reads the rows that the spec names, and `aligning` turns them into tokens.
3. The spec makes a plan (`plans`): a list of conditions, each a list of edits.
4. `experiment` gives that plan to the runner in `layerclaims.models`, through the cache.
5. `results` labels the arrays, and `effects` computes the statistics.

`notebook` takes a call through those steps. `experimenter` does the same for a study, and
`in_study` gives its result to a test. Only `experiment` imports torch.
"""
