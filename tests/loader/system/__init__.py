"""The slivers of the system libraries that the corpus calls."""
