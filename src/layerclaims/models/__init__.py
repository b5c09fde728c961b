"""Load a model, tokenize for it, run it, and cache what it computes.

Only this package, and the few modules elsewhere that run a model, import torch.

- **Loading.** `sources` finds a model's files, `loading`, `adapters` and `loader` load them, and
  `network` finds the part that reads text. `loaded_model` is the public `load`.
- **Identity.** `weights` identifies a folder by its files, and `fingerprints` a loaded model by its
  weights. `changes` notices when a user alters a loaded model.
- **Hardware.** `devices` places the weights, `tuning` chooses the size of a batch, `settings` holds
  torch's global settings steady, and `precision` computes in float32 with half-precision weights.
- **Tokens.** `tokens` and `targets` turn a text into ids and find a word among them, and `remarks`
  reports what was odd about that. `prompts` is what the runner gets: tokens, named places, and what
  is scored.
- **Sites.** `sites` names the places in a block that can be read or edited. `block_parts` and
  `projections` find their modules by watching the model run, `hooks` attaches functions to them,
  and `self_check` tests them. `layers` and `request` say which layers and sites are wanted.
- **Running.** A `work.Work` says what to compute, with one of the `metrics` or `user_functions`.
  `runner` picks the fastest of the `strategies` that agrees with plain passes, within the
  `tolerances`. `passes` carries one strategy out, through `unedited_runs`, `edit_planning` and
  `edited_runs`. These share an `execution`, which holds the unedited states in a `baseline` and
  collects results through `recording`. `layout` packs runs into batches, and `hooked_model` makes
  one forward pass.
- **Embedding models.** `served` takes the place of `passes` for a model that sentence-transformers
  runs. `served_loading` loads such a model, and `declared` reads the steps that its files declare.
- **Keeping.** `job` splits the work into `shards`, stores them in the `cache`, and divides them
  among processes through `sharing`. `extraction` is the job that reads hidden states. `ledger`
  records when a model first read each text.
"""
