"""Probes and geometry on arrays. Nothing here knows of registrations, fixtures or pytest."""
