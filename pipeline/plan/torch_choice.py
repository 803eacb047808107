"""Turn an entry of a recipe's `torch`, such as `>=2.9` or `newest 3`, into versions."""

from collections.abc import Iterable, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pipeline.plan.axes import TorchBuild, TorchVersion
from pipeline.versions import public_version


def needs_lookup(entry: str) -> bool:
    """Return whether only the package indexes can tell which versions the entry means."""
    return entry != "installed" and not entry[0].isdigit()


def entry_matches(entry: str, torch: TorchVersion) -> bool:
    """Return whether a version, a range or a word stands for this torch."""
    if entry == "nightly":
        return torch.is_nightly
    if needs_lookup(entry):
        return bool(torch.release) and str(torch.minor) in SpecifierSet(entry)
    # 2.11 also stands for 2.11.0.
    return TorchVersion.parse(entry) in (torch, torch.minor)


def choose_versions(entry: str, builds: Sequence[TorchBuild] | None) -> list[TorchVersion]:
    """List the entry's versions among the builds, oldest first.

    Without builds, return one stand-in. That is enough to write a workflow.
    """
    if not needs_lookup(entry):
        return [TorchVersion.parse(entry)]
    if builds is None:
        return [TorchVersion.parse("nightly" if entry == "nightly" else "range")]

    versions = sorted({build.torch for build in builds}, key=lambda torch: Version(str(torch)))
    if entry == "nightly":
        return [torch for torch in versions if torch.nightly][-1:]
    stable = [torch for torch in versions if not torch.nightly]
    if entry.startswith("newest"):
        count = int(entry.split()[1])
        return stable[-count:]
    return [torch for torch in stable if entry_matches(entry, torch)]


def rank_build(build: TorchBuild) -> tuple[Version, bool]:
    """A newer build ranks higher. PyPI wins if both indexes have it."""
    return public_version(build.version), build.on_pypi


def newest_build(builds: Iterable[TorchBuild], torch: TorchVersion) -> TorchBuild | None:
    """Return the newest patch release of this torch."""
    return max((build for build in builds if build.torch == torch), key=rank_build, default=None)
