"""Find a circuit, a small part of a model that performs a task, and test it as a hypothesis.

There are three public functions. `attribution` scores every edge, `path_patching` measures the
edges into some receivers, and `faithfulness`, with its `faithfulness_spec`, tests a circuit. They
are experiments, so `methods.interventions` reads their tables, caches them and registers them.
`specs` has what their three specs share.

- **What a circuit is.** `graph` numbers and names a model's nodes and edges. `circuit` is the
  public `Circuit`, which holds one of the `edge_sets` or some heads. `circuit_files` reads and
  writes its JSON, and `random_circuits` draws the circuits that it is ranked among.
- **Running one.** `wiring` finds the graph's nodes among a model's modules. A spec describes each
  run of some edges with the class in `conditions`. `backend` is what the shared runner calls. For
  each batch it gathers the `activations`, and gives them to `circuit_pass`, which runs every
  circuit, or to `gradient_pass`, which scores every edge. Of all these modules only `wiring`,
  `backend`, `activations` and the two passes import torch. `kept_heads` runs a circuit of heads,
  which needs no more than ordinary edits.
- **Results.** `scores`, `stability` and `verification` compute the statistics, `figures` draws
  them, and `in_study` gives them to a test.

The word *node* has two meanings here. A node of the graph is the input, a head, an MLP or the
logits. A node of a prompt, as in `prompt.scored_nodes`, is one of its tokens (`models.prompts`).
"""
