"""Running a model. This is the only code that imports torch or transformers."""
