"""Hidden states: reading them from a model, and what every result by layer has in common."""
