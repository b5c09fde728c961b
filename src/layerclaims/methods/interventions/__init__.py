"""Experiments that run a model: scoring, the logit lens, attention, and every kind of edit.

Each method is one module with its spec and its public function: `readouts`, `patching`, `tracing`,
`ablation`, `steering` and `custom_edits`. `methods.catalogue` lists them. A call takes this
path:

1. The public function, or a study's TOML table, builds a spec (`spec`).
2. `tables` reads the rows that the spec names, and `aligning` turns them into tokens, with the help
   of `answers`. `reach` then refuses an edit that cannot matter.
3. The spec makes a plan (`plans`): a list of conditions, each a list of edits.
4. `experiment` gives that plan to the runner in `layerclaims.models`, through the cache.
5. `results` labels the arrays, and `effects` computes the statistics.

`notebook` takes a call through those steps. `experimenter` does the same for a study, and
`in_study` gives its result to a test. Only `experiment` imports torch.

The other modules serve those:

- `places` and `blocks` parse the names of places, blocks and heads.
- `replacing` has the base classes of the methods that replace states, and `means` has the states
  that a mean ablation puts in.
- `direction_edits` has the base class of the methods that edit a direction. `directions` holds the
  direction itself, and `probe_directions` takes one from a probe.
- `wording` has the words in which each spec describes itself for a paper.
- `choices` records the rows on which heads or a direction were chosen.
- `registered` parses an experiment's TOML table. `effect_drafts` goes the other way, from a
  notebook's call to a study, and `function_files` writes out the user's functions for it.
- `simulated_experiments` and `simulated_metrics` make up results for a rehearsal.
"""
