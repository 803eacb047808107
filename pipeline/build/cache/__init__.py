"""Manage the cache from the host. The code that uses the cache in a build is in `inside`."""
