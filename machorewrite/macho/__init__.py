"""Bytes to values and back: one module per Mach-O structure, with no policy."""
