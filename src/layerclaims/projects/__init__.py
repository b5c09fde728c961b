"""A project's folder: finding its studies, starting one, locking one, and registering a result."""
