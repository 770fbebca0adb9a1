"""Readers that convert a log file to a `Log`. `dispatch.read_log` selects the reader."""
