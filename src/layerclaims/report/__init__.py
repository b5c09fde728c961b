"""The results of a run, their record, and the documents made from them."""
