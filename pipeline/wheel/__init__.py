"""From a wheel's bytes to facts about it, and rewriting a wheel."""
