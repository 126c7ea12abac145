"""dSYMs: finding the one for each slice, and making it follow the code."""
