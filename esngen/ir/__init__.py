"""The row-level intermediate representation between a plan and the backends."""
