"""Real tools for tests, fetched once into the cache."""

from pipeline.cache import cached_folder
from pipeline.supply.packages import conda_install


def conda_tool(*specs):
    """The bin folder of these conda-forge packages."""
    return cached_folder("test-tool", specs, lambda prefix: conda_install(prefix, specs)) / "bin"
