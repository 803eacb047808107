"""Installing from PyPI and conda-forge into the cache, with no root."""

import asyncio
import json
import os
import sys
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from pipeline.cache import cache_dir
from pipeline.errors import BuildError
from pipeline.process import capture

# uv does not read pip's variables, and people behind a mirror have set those.
_UV_FROM_PIP = {
    "UV_DEFAULT_INDEX": "PIP_INDEX_URL",
    "UV_EXTRA_INDEX_URL": "PIP_EXTRA_INDEX_URL",
    "SSL_CERT_FILE": "PIP_CERT",
}


def uv_variables() -> dict[str, str]:
    """What uv needs on top of this process's environment."""
    from_pip = {
        ours: os.environ[pips]
        for ours, pips in _UV_FROM_PIP.items()
        if pips in os.environ and ours not in os.environ
    }
    return from_pip | {
        "UV_CACHE_DIR": str(cache_dir() / "uv"),
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_NO_PROGRESS": "1",
    }


def uv(*arguments: str | Path) -> str:
    # Away from the user's project, whose [tool.uv] settings are not meant for our downloads.
    return capture(find_uv_bin(), *arguments, cwd=Path("/"), env=os.environ | uv_variables())


def pip_install(folder: Path, *arguments: str) -> None:
    """Unpack wheels into `folder`. The arguments are requirements and `uv pip install` flags."""
    uv("pip", "install", "--python", sys.executable, "--target", folder, "--no-build", *arguments)


def conda_install(prefix: Path, specs: Sequence[str], *, platform: str | None = None) -> None:
    """Install conda-forge packages, and all that they depend on, into `prefix`."""
    import rattler

    subdir = rattler.Subdir(platform) if platform else rattler.Subdir.current()
    downloads = cache_dir() / "conda"

    async def install() -> None:
        records = await rattler.solve(
            [os.environ.get("PIPELINE_CONDA_CHANNEL", "conda-forge")],
            specs,
            gateway=rattler.Gateway(cache_dir=downloads / "repodata"),
            platforms=[subdir, "noarch"],
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, prefix, cache_dir=downloads / "pkgs", platform=subdir, show_progress=False
        )

    try:
        asyncio.run(install())
    except Exception as error:  # rattler's errors share no base class
        raise BuildError(
            f"cannot get {', '.join(specs)} from conda-forge: {error}",
            "check the names and versions, and that conda.anaconda.org can be reached",
        ) from error


def pip_versions(folder: Path) -> dict[str, str]:
    found = distributions(path=[str(folder)])
    return dict(sorted((canonicalize_name(each.name), each.version) for each in found))


def conda_versions(prefix: Path) -> dict[str, str]:
    records = (json.loads(path.read_bytes()) for path in sorted(prefix.glob("conda-meta/*.json")))
    return {record["name"]: record["version"] for record in records}
