"""Find a circuit, a small part of a model that performs a task, and test it as a hypothesis.

There are three public functions. `attribution` scores every edge, `path_patching` measures the
edges into some receivers, and `faithfulness`, with its `faithfulness_spec`, tests a circuit. They
are experiments, so `methods.interventions` reads their tables, caches them and registers them.

- **What a circuit is.** `graph` numbers and names a model's nodes and edges. `circuit` is the
  public `Circuit`, which holds one of the `edge_sets` or some heads. `circuit_files` reads and
  writes its JSON, and `random_circuits` draws the circuits that it is ranked among.
- **Running one.** `wiring` finds the graph's nodes among a model's modules. `backend` is what the
  shared runner calls, and it makes a `circuit_pass` for each circuit or a `gradient_pass` for
  attribution. Only these modules, and `activations`, import torch. `kept_heads` runs a circuit of
  heads, which needs no more than ordinary edits.
- **Results.** `scores`, `stability` and `verification` compute the statistics, `figures` draws
  them, and `in_study` gives them to a test.
"""
