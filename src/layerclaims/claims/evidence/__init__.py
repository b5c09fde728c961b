"""The fixture: the arrays that are kept of a model, with a record of what made them."""
