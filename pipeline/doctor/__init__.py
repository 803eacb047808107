"""Check a machine, and explain the log of a failed build or import. Start at `command.py`."""
