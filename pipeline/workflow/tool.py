"""Where a workflow installs this tool from: the recipe's `tool`, and never an index by name."""

import json
import re
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from pipeline.process import try_capture
from pipeline.recipe.load import RecipeFile

DISTRIBUTION = "cuda-wheel-pipeline"
TEMPLATE = "git+https://github.com/OWNER/cuda-wheel-pipeline@COMMIT"
DEPENDENCIES = "pipeline/workflow/locks/dependencies.txt"
_ARCHIVES = (".whl", ".tar.gz", ".zip")


def backend_lock() -> str:
    """The packages that build the tool. Their hashes are needed before its own files are there."""
    lock = files("pipeline.workflow").joinpath("locks/backend.txt").read_text(encoding="utf-8")
    return re.sub(r" \\\n +", " ", lock)


def uv_version() -> str:
    lock = files("pipeline.workflow").joinpath("locks/dependencies.txt").read_text(encoding="utf-8")
    return str(re.findall(r"^uv==(\S+)", lock, re.MULTILINE)[0])


def _location(tool: str) -> str | None:
    """The URL or path in a requirement; None where it is a name for an index to resolve."""
    if tool.endswith(_ARCHIVES) and "@" not in tool:
        return tool
    try:
        return Requirement(tool).url
    except InvalidRequirement:
        return tool


def local_path(tool: str) -> PurePosixPath | None:
    """The folder or file of the repository that `tool` names, if it names one."""
    location = _location(tool)
    if not location or ":" in location or location.startswith(("/", "~")):
        return None
    path = PurePosixPath(re.sub(r"\[.*\]$", "", location))
    return None if ".." in path.parts else path


def check_tool(file: RecipeFile) -> None:
    """Refuses a `tool` that could install a stranger's package, or that holds a password."""
    tool = file.recipe.tool
    if tool is None:
        return
    fix = f"write tool: {TEMPLATE}, a wheel's URL, or ./FOLDER"
    location = _location(tool)
    if location is None:
        if canonicalize_name(Requirement(tool).name) in ("pipeline", DISTRIBUTION):
            message = f"{tool!r} would install whatever a stranger puts on PyPI under that name"
            raise file.error(["tool"], message, fix)
    elif not re.fullmatch(r"[\w./~][^\x00-\x1f]*", location) or "${{" in tool:
        raise file.error(["tool"], f"{tool!r} is no requirement", fix)
    elif not re.search(r"/|^\.|\.(whl|tar\.gz|zip)$", location):
        raise file.error(["tool"], f"{tool!r} is neither a URL nor a path", fix)
    elif re.match(r"(git\+)?https?://[^/]*@", location):
        raise file.error(["tool"], "this URL holds credentials, which logs would show", fix)


def tool_warning(file: RecipeFile) -> str | None:
    """Why a runner could not install the recipe's tool, or might get another one tomorrow."""
    tool = file.recipe.tool
    if tool is None:
        origin = installed_from()
        line = origin if origin and not _doubt(origin) else TEMPLATE
        return (
            f"{file.path} has no tool, so its workflow stops at the install step; "
            f"add this line: tool: {line}"
        )
    doubt = _doubt(tool)
    return doubt and f"{file.path}: {doubt}; write tool: {TEMPLATE}"


def _doubt(tool: str) -> str | None:
    location = _location(tool)
    if location is None:
        exact = any(pin.operator == "==" for pin in Requirement(tool).specifier)
        return None if exact else f"{tool} is not pinned to one version"
    if local_path(tool):
        return None
    if not re.match(r"(git\+)?https://(?!localhost[:/]|127\.|\[::1\])", location):
        return f"a runner cannot reach {location}"
    pin = r"@[0-9a-f]{40}(#|$)" if location.startswith("git+") else r"[#&]sha256=[0-9a-f]{64}"
    return None if re.search(pin, location) else f"{location} is not pinned by commit or hash"


def installed_from() -> str | None:
    """The requirement that gives this very copy of the tool, as far as its installer recorded."""
    record = distribution(DISTRIBUTION).read_text("direct_url.json")
    return origin_of(json.loads(record)) if record else None


def origin_of(record: dict[str, dict[str, object] | str]) -> str:
    """The requirement for a PEP 610 record. A clone stands for its commit at its remote."""
    from urllib.request import url2pathname

    url = str(record["url"])
    folder = str(record.get("subdirectory", ""))
    match record:
        case {"vcs_info": {"vcs": "git", "commit_id": str(commit)}}:
            clone = url2pathname(urlsplit(url).path) if url.startswith("file:") else None
            return _git(_remote(clone, commit) or url if clone else url, commit, folder)
        case {"dir_info": _}:
            clone = url2pathname(urlsplit(url).path)
            # A folder that merely lies inside some repository is no part of it.
            tracked = try_capture("git", "-C", clone, "ls-files", "pyproject.toml")
            if tracked and (head := try_capture("git", "-C", clone, "rev-parse", "HEAD")):
                folder = try_capture("git", "-C", clone, "rev-parse", "--show-prefix") or ""
                top = url.removesuffix("/").rsplit("/", folder.count("/"))[0]
                return _git(_remote(clone, head) or top, head, folder.rstrip("/"))
        case {"archive_info": {"hashes": {"sha256": str(digest)}}}:
            return f"{_without_credentials(url)}#sha256={digest}"
    return _without_credentials(url)


def _remote(clone: str, commit: str) -> str | None:
    """The URL of a remote that is known to hold the commit."""
    listing = ("for-each-ref", "--contains", commit, "--format=%(refname:lstrip=2)", "refs/remotes")
    remotes = {
        name.split("/")[0] for name in (try_capture("git", "-C", clone, *listing) or "").split()
    }
    chosen = "origin" if "origin" in remotes else min(remotes, default=None)
    return chosen and try_capture("git", "-C", clone, "remote", "get-url", chosen)


def _git(url: str, commit: str, folder: str) -> str:
    # A runner has no SSH key, and hosts serve the same path over HTTPS.
    url = re.sub(r"^(?:ssh://git@([^/:]+)(?::[0-9]+)?/|git@([^/:]+):)", r"https://\1\2/", url)
    url = f"file://{url}" if url.startswith("/") else _without_credentials(url)
    return f"git+{url}@{commit}" + (folder and f"#subdirectory={folder}")


def _without_credentials(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", url, count=1)
