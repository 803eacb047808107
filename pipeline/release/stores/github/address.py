"""Which repository, on which server, with which token."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from pipeline.doctor.redact import redact
from pipeline.errors import UsageError
from pipeline.process import try_capture

PUBLIC_API = "https://api.github.com"
_SLUG = r"([A-Za-z0-9][\w.-]*)/((?!\.+(?:git)?/?$)[\w.-]+?)(?:\.git)?/?"


@dataclass(frozen=True)
class Address:
    api: str
    owner: str
    repo: str
    token: str | None = field(repr=False)

    @property
    def slug(self) -> str:
        return f"{self.owner}/{self.repo}"

    @property
    def host(self) -> str:
        """Where people and git reach the server."""
        return _web_host(self.api)

    def is_remote(self, url: str | None) -> bool:
        """Whether a git remote's URL names this repository."""
        found = _remote(url, self.host)
        return found is not None and "/".join(found).lower() == self.slug.lower()


def find_address(destination: str, root: Path) -> Address:
    api = _api()
    _, named, slug = destination.partition(":")
    if named or (slug := os.environ.get("GITHUB_REPOSITORY", "")):
        match = re.fullmatch(_SLUG, slug, re.ASCII)
        if not match:
            raise UsageError(f"{redact(slug)!r} is no repository", "write it as github:OWNER/REPO")
        owner, repo = match.groups()
    elif found := _remote(
        try_capture("git", "config", "remote.origin.url", cwd=root), _web_host(api)
    ):
        owner, repo = found
    else:
        raise UsageError(
            f"{root.resolve()} has no origin on {_web_host(api)}",
            "name the repository, as in github:OWNER/REPO; for GitHub Enterprise, set GH_HOST",
        )
    return Address(api, owner, repo, _token(_web_host(api)))


def _api() -> str:
    # gh takes GH_HOST for a host's name, and ghapi for the API's URL.
    given = (os.environ.get("GH_HOST") or os.environ.get("GITHUB_API_URL") or "").strip(" \n/")
    if given.lower() in ("", "github.com", "https://github.com"):
        return PUBLIC_API
    if not re.fullmatch(r"(https?://[\w.:\[\]-]+(/[\w./-]*)?)|[\w.:-]+", given):
        raise UsageError(
            "GH_HOST or GITHUB_API_URL names no server",
            "give a host, or its API's URL, such as https://github.example.org/api/v3",
        )
    if "://" in given:
        return given
    hosted = given.endswith(".ghe.com") or given == "api.github.com"
    return f"https://api.{given.removeprefix('api.')}" if hosted else f"https://{given}/api/v3"


def _web_host(api: str) -> str:
    url = urlsplit(api)
    return (url.hostname or "") if url.path else (url.hostname or "").removeprefix("api.")


def _remote(url: str | None, host: str) -> tuple[str, str] | None:
    pattern = rf"(?:[\w+]+://)?(?:[^/@]*@)?(?:ssh\.)?{re.escape(host)}(?::[0-9]+/|:/?|/){_SLUG}"
    match = re.fullmatch(pattern, url or "", re.ASCII | re.IGNORECASE)
    return (match[1], match[2]) if match else None


def _token(host: str) -> str | None:
    names = ["GH_ENTERPRISE_TOKEN"] * (host != "github.com") + ["GH_TOKEN", "GITHUB_TOKEN"]
    for name in names:
        if token := os.environ.get(name, "").strip():
            # HTTP libraries quote a header that they refuse.
            if not re.fullmatch(r"[!-~]+", token):
                raise UsageError(f"{name} holds more than a token", "set it to the token alone")
            return token
    return try_capture("gh", "auth", "token", "--hostname", host) or None
