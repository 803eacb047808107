"""Compare versions without their local part."""

from packaging.version import Version


def public_version(version: str | Version) -> Version:
    """Return 1.0 for 1.0+cu130. Unlike text, it also equals 1.0.0."""
    return Version(Version(str(version)).public)
