"""Conversion of logs to recordings, and synthetic datasets."""
