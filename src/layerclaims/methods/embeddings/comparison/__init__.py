"""Comparing a candidate, or a cheaper way to serve it, with a baseline."""
