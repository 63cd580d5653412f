"""Vector search: exact, or through a stored graph."""
