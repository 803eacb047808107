"""Look at a project, and write its first recipe and workflow."""
