"""From values to a new version."""
