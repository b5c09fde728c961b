"""What a study fixes in advance: its schema, criteria, verdict rules and lock."""
