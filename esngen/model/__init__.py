"""The Model, its file format and its float reference implementation."""
