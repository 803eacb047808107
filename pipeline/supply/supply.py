"""What a fetched toolkit, compiler or library gives to a build."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Supply:
    """Its paths are the same on this machine and in a container."""

    env: dict[str, str] = field(default_factory=dict)
    paths: dict[str, tuple[Path, ...]] = field(default_factory=dict)
    """Folders to put first in search-path variables such as PATH and CPATH."""
    cmake_args: tuple[str, ...] = ()
    site_packages: tuple[Path, ...] = ()
    """Folders of packages that the build's Python can import, and that are never installed again.

    The build sees the first at one path for every Python, so that the compile cache hits.
    """
    mounts: tuple[Path, ...] = ()
    """Folders outside the package cache that a container must see."""
    packages: dict[str, str] = field(default_factory=dict)
    """Versions by package name, for provenance and for the floors of requirements."""

    def __add__(self, other: Self) -> Self:
        """Both; the left one's folders are searched first."""
        return type(self)(
            env=self.env | other.env,
            paths={
                name: self.paths.get(name, ()) + other.paths.get(name, ())
                for name in self.paths | other.paths
            },
            cmake_args=self.cmake_args + other.cmake_args,
            site_packages=self.site_packages + other.site_packages,
            mounts=self.mounts + other.mounts,
            packages=other.packages | self.packages,
        )
