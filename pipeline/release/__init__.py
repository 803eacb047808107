"""Provenance, the release transaction, its stores and the index."""
