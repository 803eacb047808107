"""The gate: check a wheel's facts against what is expected of it, and report the findings.

Start at `verify.py`. To add a rule, read `rules/__init__.py`.
"""
