"""Load a model, tokenize for it, run it, and cache what it computes."""
