"""How images are stored and decoded."""
