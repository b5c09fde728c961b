"""Figures and tables from plain data, for a notebook and for the report alike."""
