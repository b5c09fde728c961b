"""Figures and tables from plain arrays, for a notebook and for the report alike."""
