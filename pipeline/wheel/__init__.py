"""Read the facts about a wheel from its bytes, and rewrite a wheel with a new version."""
