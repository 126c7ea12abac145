"""Two files: `matching` proposes an address map, and each other module tests one kind of content against it."""
