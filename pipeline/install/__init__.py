"""Find, choose and install the wheel that fits a machine. Start reading at `command.py`."""
