"""Download the toolkits, compilers, Pythons, torch and libraries that a build needs."""
