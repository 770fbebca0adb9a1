"""Errors, limits, file I/O and array helpers that every layer uses."""
