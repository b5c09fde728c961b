"""Reading and writing fixtures, cached states, downloads and users' files."""
