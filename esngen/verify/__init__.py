"""Runs an exported header and compares it with the reference implementation."""
