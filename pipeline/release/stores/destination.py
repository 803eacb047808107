"""Open the store that `--to` or `--from` names."""

from pathlib import Path

from pipeline.doctor.redact import redact
from pipeline.errors import UsageError
from pipeline.paths import expand_home
from pipeline.progress import Progress
from pipeline.release.stores.folder import FolderStore, SwitchSite
from pipeline.release.stores.store import Store


def names_github(destination: str) -> bool:
    return destination.partition(":")[0].lower() == "github"


def open_store(
    destination: str,
    switch_site: SwitchSite,
    progress: Progress,
    root: Path = Path(),
    index_url: str | None = None,
) -> Store:
    if names_github(destination):
        return open_github_store(destination, progress, root, index_url)
    if not destination or "://" in destination or destination.startswith(("git@", "github.com/")):
        raise UsageError(
            f"{redact(destination)!r} is neither a folder nor a GitHub repository",
            "give a folder, github, or github:OWNER/REPO",
        )
    return FolderStore(expand_home(destination), switch_site, progress, index_url)


def open_github_store(
    destination: str, progress: Progress, root: Path = Path(), index_url: str | None = None
) -> Store:
    """A bare `github` means the workflow's repository, else the origin of the clone at `root`."""
    from pipeline.release.stores.github.address import find_address
    from pipeline.release.stores.github.client import Client
    from pipeline.release.stores.github.store import GitHubStore

    client = Client(find_address(destination, root), progress)
    return GitHubStore(client, progress, index_url)


def require_releases(store: Store) -> None:
    """Raise UsageError for a folder to which nothing was ever released."""
    if store.folder and not (store.folder / "releases").is_dir():
        raise UsageError(
            f"{store.name} holds no releases", "give the folder that `release --to` was given"
        )
