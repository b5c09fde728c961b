"""The results of a run, and the documents made from them."""
