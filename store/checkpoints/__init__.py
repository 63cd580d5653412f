"""A training run's checkpoints, as versions of one store."""
