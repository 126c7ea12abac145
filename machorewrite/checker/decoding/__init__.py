"""The checker's own decoding: code as functions, each a shape with references."""
