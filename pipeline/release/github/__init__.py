"""GitHub as a store, and starting its workflows."""
