"""Find this machine's GPUs, driver, Pythons, memory and container engines."""
