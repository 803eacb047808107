"""Check that a release of several parts is whole, and that its wheels install together."""
