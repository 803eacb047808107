"""Repair a wheel, so that it finds its shared libraries on a user's machine. Start at `wheel`."""
