"""Keep releases in a store: a folder, or a GitHub repository."""
