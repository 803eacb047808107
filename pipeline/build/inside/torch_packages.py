"""Say which packages stay with a supplied torch. Builds and wheel tests both use this."""


def comes_with_torch(name: str) -> bool:
    """Return whether a supplied package must never be replaced. `name` is in canonical form."""
    return name == "torch" or name.startswith("nvidia-")
