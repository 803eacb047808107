"""Archs, GPUs, drivers, toolkits and torch builds: tables and rules. No I/O."""
