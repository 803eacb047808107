"""From a plan to GitHub Actions YAML."""
