"""Queries and documents."""
