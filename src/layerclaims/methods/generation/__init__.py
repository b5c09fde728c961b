"""Let a model write replies under edits, and measure what the edits do to them.

`generate` has the public function. It runs an experiment, so `methods.interventions` reads its
table, caches it, and registers it.

- **What is asked.** `spec` has what every such experiment shares. `own_conditions` is the spec for
  a user's own edits, and `steering_spec` the one for a vector at several scales, beside random
  directions and a plain request. `vectors` finds such a vector, and `steering` builds its
  conditions.
- **Running.** A spec describes its work with the classes in `runs`. `backend` is what the shared
  runner calls. It has `batching` lay the runs out, `decoding` write their replies, and `costs`
  measure how unlike the unedited model those are. Only these last three modules, and `backend`,
  import torch.
- **Results.** `scoring` calls the user's score. `results` and `steering_results` compute the
  statistics, `figures` draws them, and `in_study` gives them to a test.
"""
