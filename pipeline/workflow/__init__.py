"""Generate the GitHub Actions workflow for a plan, and keep its file up to date."""
