"""Where control can go in the original, which tells its code from its data."""
