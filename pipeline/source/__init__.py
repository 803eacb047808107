"""Take a fixed snapshot of a folder, a git ref or an sdist."""
