"""Check a machine, and explain the log of a failed build."""
