"""Manage the compile cache from outside a build."""
