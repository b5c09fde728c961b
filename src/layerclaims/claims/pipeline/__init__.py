"""From a model, or from another tool's file, to a study's fixture."""
