"""A first recipe for an existing project: what its files say, and the text that follows."""
