"""The notebook's way in and out: `read` a model's states, and `register` a result as a study."""
