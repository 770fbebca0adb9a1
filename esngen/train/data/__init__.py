"""Training batches and their preprocessing."""
