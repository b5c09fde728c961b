"""Values in templates."""
