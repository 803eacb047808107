"""Open the store that `--to` or `--from` names."""

from pathlib import Path

from pipeline.doctor.redact import redact
from pipeline.errors import UsageError
from pipeline.paths import expand_home
from pipeline.progress import Progress
from pipeline.release.stores.folder import FolderStore, SwitchSite
from pipeline.release.stores.store import Store


def is_github(destination: str) -> bool:
    """Return whether the destination is `github` or starts with `github:`."""
    return destination.partition(":")[0].lower() == "github"


def open_store(
    destination: str,
    switch_site: SwitchSite,
    progress: Progress,
    root: Path = Path(),
    index_url: str | None = None,
) -> Store:
    if is_github(destination):
        return open_github_store(destination, progress, root, index_url)
    looks_like_url = "://" in destination or destination.startswith(("git@", "github.com/"))
    if not destination or looks_like_url:
        raise UsageError(
            f"{redact(destination)!r} is neither a folder nor a GitHub repository",
            "give a folder, github, or github:OWNER/REPO",
        )
    return FolderStore(expand_home(destination), switch_site, progress, index_url)


def open_github_store(
    destination: str, progress: Progress, root: Path = Path(), index_url: str | None = None
) -> Store:
    """Open a GitHub store. `find_address` explains how its repository is chosen."""
    # Imported here, so that commands that use a folder start quickly.
    from pipeline.release.stores.github.address import find_address
    from pipeline.release.stores.github.client import Client
    from pipeline.release.stores.github.store import GitHubStore

    client = Client(find_address(destination, root), progress)
    return GitHubStore(client, progress, index_url)


def require_releases(store: Store) -> None:
    """Raise UsageError if the store is a folder that has never had a release."""
    if store.folder and not (store.folder / "releases").is_dir():
        raise UsageError(
            f"{store.name} holds no releases",
            "give the folder that you passed to `pipeline release --to`",
        )
