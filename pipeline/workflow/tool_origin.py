"""Find out where this copy of `pipeline` was installed from, so that a workflow can do the same."""

import json
import re
from collections.abc import Mapping
from importlib.metadata import distribution
from urllib.parse import urlsplit

from pipeline.process import try_capture

DISTRIBUTION = "cuda-wheel-pipeline"


def installed_from() -> str | None:
    """Return a requirement that installs this copy, or None if its installer recorded no URL."""
    record = distribution(DISTRIBUTION).read_text("direct_url.json")
    return requirement_from_record(json.loads(record)) if record else None


def requirement_from_record(record: Mapping[str, object]) -> str:
    """Convert a `direct_url.json` record (PEP 610) to a pip requirement.

    For a local clone, the requirement names the clone's remote, if that remote has the commit.
    """
    url = str(record["url"])
    match record:
        case {"vcs_info": {"vcs": "git", "commit_id": str(commit)}}:
            if url.startswith("file:"):
                url = _find_remote_url(_file_url_to_path(url), commit) or url
            return _git_requirement(url, commit, str(record.get("subdirectory", "")))
        case {"dir_info": _}:
            return _clone_requirement(url) or _without_credentials(url)
        case {"archive_info": {"hashes": {"sha256": str(digest)}}}:
            return f"{_without_credentials(url)}#sha256={digest}"
    return _without_credentials(url)


def _clone_requirement(url: str) -> str | None:
    """Return a git requirement for the folder at `url`, or None if git does not track it."""
    folder = _file_url_to_path(url)
    # A folder can be inside a repository without being part of it.
    if not try_capture("git", "-C", folder, "ls-files", "pyproject.toml"):
        return None
    commit = try_capture("git", "-C", folder, "rev-parse", "HEAD")
    if not commit:
        return None
    # git prints the folder's path in the repository with a slash after each name.
    prefix = try_capture("git", "-C", folder, "rev-parse", "--show-prefix") or ""
    root_url = url.removesuffix("/").rsplit("/", prefix.count("/"))[0]
    remote_url = _find_remote_url(folder, commit)
    return _git_requirement(remote_url or root_url, commit, subdirectory=prefix.rstrip("/"))


def _file_url_to_path(url: str) -> str:
    from urllib.request import url2pathname

    return url2pathname(urlsplit(url).path)


def _find_remote_url(clone: str, commit: str) -> str | None:
    """Return the URL of a remote that is known to have the commit. Prefer `origin`."""
    options = ("--contains", commit, "--format=%(refname:lstrip=2)")
    branches = try_capture("git", "-C", clone, "for-each-ref", *options, "refs/remotes") or ""
    remotes = {branch.split("/")[0] for branch in branches.split()}
    if not remotes:
        return None
    remote = "origin" if "origin" in remotes else min(remotes)
    return try_capture("git", "-C", clone, "remote", "get-url", remote)


def _git_requirement(url: str, commit: str, subdirectory: str) -> str:
    # A runner has no SSH key, so use HTTPS. Git hosts serve the same path over both.
    url = re.sub(r"^(?:ssh://git@([^/:]+)(?::[0-9]+)?/|git@([^/:]+):)", r"https://\1\2/", url)
    url = f"file://{url}" if url.startswith("/") else _without_credentials(url)
    requirement = f"git+{url}@{commit}"
    return f"{requirement}#subdirectory={subdirectory}" if subdirectory else requirement


def _without_credentials(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", url, count=1)
