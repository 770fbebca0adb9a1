"""The portable C backend."""
