"""Studies of embedding models: sentence pairs, retrieval, and the gate on a change of model."""
