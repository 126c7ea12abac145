"""Functions, the references to them, what pins them, and the address map that moves them."""
