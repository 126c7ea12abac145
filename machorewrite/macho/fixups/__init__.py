"""Both encodings of fixups, and the one table that they decode to."""
