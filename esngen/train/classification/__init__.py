"""The classifier's trainer."""
