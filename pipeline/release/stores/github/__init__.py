"""Publish releases on GitHub, and start its workflows."""
