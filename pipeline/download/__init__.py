"""Find and download published files, using this machine's pip settings."""
