"""Initial networks for the optimizers."""
