"""Make a model's fixture: the small file of arrays on which a study's claims are judged.

There are two ways to get one. `extracting` runs the model, and `importing` reads a file that
another tool saved. Both take the same steps:

1. Make a `FixtureWriter`, from `writer`. It settles how the model is to be read, and refuses at
   once whatever the registration forbids.
2. Get the hidden states. For an extraction, `origins` first finds the model's weights.
3. Turn the states into the fixture's arrays, with `reducing`.
4. Give the finished fixture to the writer, which saves it.
"""
