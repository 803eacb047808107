"""Find and download published files, with the settings that pip has on this machine."""
