"""The reader for delimited text. A format with a signature gets its own reader, not a heuristic here."""
