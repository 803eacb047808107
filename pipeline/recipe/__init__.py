"""YAML to a validated model, and the model's JSON Schema."""
