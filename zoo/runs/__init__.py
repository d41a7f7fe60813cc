"""A training run: its directory, checkpoints, trainer and distribution strategy."""
