"""Load a model, tokenize for it, run it, and cache what it computes.

Only this package, and the few modules of `methods` that run a model, import torch.

- **Loading.** `sources` finds a model's files, `loading` and `loader` load them, and `network`
  finds the part that reads text. `loaded_model` is the public `load`.
- **Tokens.** `tokens` and `targets` turn a text into ids and find a word among them. `prompts`
  is what the runner gets: tokens, named places, and what is scored.
- **Sites.** `sites` names the places in a block that can be read or edited. `block_parts` and
  `projections` find their modules by watching the model run, and `self_check` tests them.
- **Running.** A `work.Work` says what to compute. `runner` picks the fastest of the `strategies`
  that agrees with plain passes, within the `tolerances`. `passes` carries one strategy out, through
  `unedited_runs`, `edit_planning` and `edited_runs`. `layout` packs runs into batches, and
  `hooked_model` makes one forward pass.
- **Keeping.** `job` splits the work into `shards`, stores them in the `cache`, and divides them
  among processes through `sharing`. `extraction` is the job that reads hidden states.
"""
