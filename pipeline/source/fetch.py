"""Fetching a source that is not a folder: a PyPI sdist, or a git ref with its submodules."""

import os
import re
import shutil
import tarfile
from pathlib import Path

from packaging.requirements import Requirement

from pipeline.cache import cached_folder
from pipeline.errors import BuildError, UsageError
from pipeline.process import capture
from pipeline.progress import Progress


def fetch_sdist(requirement: str, progress: Progress) -> tuple[Path, Path]:
    """The unpacked folder, and the archive that it came from."""
    index = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("PIP_INDEX_URL")

    def fill(folder: Path) -> None:
        progress.step(f"fetching the sdist of {requirement}")
        archive = _download(Requirement(requirement), index, folder / "archive")
        try:
            _unpack(archive, folder / "unpacked")
        except (tarfile.TarError, EOFError) as error:
            raise BuildError(f"cannot unpack {archive.name}: {error}", "use a git source") from None

    folder = cached_folder("sdist", [requirement, index], fill, area="sources")
    return next((folder / "unpacked").iterdir()), next((folder / "archive").iterdir())


def _unpack(archive: Path, folder: Path) -> None:
    if archive.suffix == ".zip":
        shutil.unpack_archive(archive, folder)
        return
    with tarfile.open(archive) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)  # 3.11.4 and newer
        tar.extractall(folder)


def _download(wanted: Requirement, index: str | None, folder: Path) -> Path:
    import pypi_simple
    import requests

    try:
        with pypi_simple.PyPISimple(index or pypi_simple.PYPI_SIMPLE_ENDPOINT) as client:
            client.s.verify = os.environ.get("PIP_CERT", True)
            for package in client.get_project_page(wanted.name, timeout=60).packages:
                version = package.package_type == "sdist" and package.version
                if version and wanted.specifier.contains(version, prereleases=True):
                    archive = folder / Path(package.filename).name
                    client.download_package(package, archive, package.digests != {}, timeout=60)
                    return archive
    except pypi_simple.NoSuchProjectError:
        pass
    except (requests.RequestException, pypi_simple.DigestMismatchError) as error:
        reason = re.sub(r"(?<=://)[^/\s]*@", "", str(error))
        raise BuildError(f"cannot download {wanted}: {reason}", "check the network") from None
    fix = "check the name and version; a release that has only wheels needs a git source"
    raise UsageError(f"the package index has no sdist of {wanted}", fix)


def fetch_git(url: str, ref: str, root: Path, progress: Progress) -> Path:
    local = url.startswith("file://") or (root / url).exists()
    if (root / url).exists():
        url = str((root / url).resolve())
    # git keeps a remote repository from naming local submodules; a local one may.
    git = ["git", *(["-c", "protocol.file.allow=always"] if local else [])]
    env = os.environ | {"GIT_TERMINAL_PROMPT": "0"}
    names = [f"refs/tags/{ref}", f"refs/heads/{ref}", ref]
    try:
        lines = capture(*git, "ls-remote", "--", url, *names, env=env).splitlines()
    except BuildError as error:
        raise UsageError(f"cannot read {url}: {error.message}", "check source.git") from None
    found = {line.split()[1]: line.split()[0] for line in lines}
    name = next((name for name in names if name in found), None)
    if not name and not re.fullmatch("[0-9a-f]{7,64}", ref):
        raise UsageError(f"{url} has no branch or tag {ref}", "check source.ref")
    commit = found[name] if name else ref

    def fill(folder: Path) -> None:
        progress.step(f"fetching {ref} of {url}")
        tree = folder / "tree"
        capture(*git, "clone", "--quiet", "--no-checkout", "--", url, tree, env=env)
        if name:  # it may be one that a clone leaves out, such as a pull request's
            capture(*git, "fetch", "--quiet", "origin", "--", name, cwd=tree, env=env)
        capture(*git, "checkout", "--quiet", "--detach", commit, cwd=tree, env=env)
        capture(*git, "submodule", "update", "--init", "--recursive", cwd=tree, env=env)

    return cached_folder("git", [url, commit, name], fill, area="sources") / "tree"
