"""Keep a version's tag and its source together, for releases that are named by version."""

from collections.abc import Sequence
from dataclasses import dataclass

from packaging.version import Version

from pipeline.build.inside.version_rules import VersionRule, find_broken_rule, forbid_versions
from pipeline.errors import ReleaseError
from pipeline.plan.job import Plan
from pipeline.process import try_capture
from pipeline.progress import Progress
from pipeline.record import SourceRecord
from pipeline.release.manifest import Release
from pipeline.release.stores.store import Store
from pipeline.versions import public_version

_RAISE_IT = "raise the project's version, or set version in the recipe"


@dataclass(frozen=True)
class _Tag:
    name: str
    version: Version
    commit: str


class VersionTags:
    """The recipe's releases, and the maintainer's version tags, as seen from one source."""

    def __init__(
        self, plan: Plan, source: SourceRecord, store: Store | None, releases: Sequence[Release]
    ) -> None:
        self._plan = plan
        self._source = source
        self._releases = {
            Version(each.manifest.version): each for each in releases if each.manifest.version
        }
        self._pushed = store.source_tags(source.repository) if store else {}
        local = _list_local_tags(plan) if source.repository else {}
        tags = []
        for name, commit in [*self._pushed.items(), *local.items()]:
            version = plan.recipe.release.parse_version(name, plan.recipe.name)
            if version:
                tags.append(_Tag(name, version, commit))
        commit = source.repository.commit if source.repository else ""
        self._on_this_commit = [tag for tag in tags if tag.commit == commit]
        self._on_other_commits = [tag for tag in tags if tag.commit != commit]

    def find_release(self, version: str | None) -> Release | None:
        """Return this source's release. `version` is None if only a build can tell it."""
        wanted = [public_version(version)] if version else self._unreleased_versions()
        for released, release in self._releases.items():
            if self._has_this_source(release) and (released in wanted or not wanted):
                return release
        return None

    def rules(self) -> list[VersionRule]:
        rules = []
        unreleased = self._unreleased_versions()
        if unreleased:
            tags = [tag for tag in self._on_this_commit if tag.version in unreleased]
            names = " and ".join(dict.fromkeys(tag.name for tag in tags))
            problem = f"this commit has the tag {names}, but the project's version is {{version}}"
            fix = "correct the version or the tag, so that they agree"
            allowed = (f"=={version.public}" for version in unreleased)
            rules.append(VersionRule(tuple(allowed), problem, fix))

        taken = [each for each in self._releases if not self._has_this_source(self._releases[each])]
        problem = "version {version} is already released from other source, which never changes"
        rules += forbid_versions(
            taken, problem, f"{_RAISE_IT}; or pass --missing to add wheels to it"
        )

        taken = [tag.version for tag in self._on_other_commits if tag.version not in self._releases]
        problem = "the tag of version {version} is on another commit"
        return rules + forbid_versions(taken, problem, f"check out that tag; or {_RAISE_IT}")

    def check(self, version: str) -> None:
        broken = find_broken_rule(self.rules(), version)
        if broken:
            raise ReleaseError(*broken)

    def choose_tag(self, version: str, store: Store, progress: Progress) -> str:
        """Return the maintainer's own spelling, such as v1.0-rc1, or else the recipe's."""
        for tag in self._on_this_commit:
            if tag.version == Version(version):
                if not store.folder and tag.name not in self._pushed:
                    progress.warn(f"{store.name} does not have your tag {tag.name}, so it gets one")
                return tag.name
        return self._plan.recipe.release.tag_for(self._plan.recipe.name, version, date="")

    def _has_this_source(self, release: Release) -> bool:
        return release.manifest.source.project_key == self._source.project_key

    def _unreleased_versions(self) -> list[Version]:
        """List the versions that this commit's tags ask for."""
        if self._source.is_from_elsewhere:
            return []  # One commit of the recipe releases many versions of the project.
        versions = [tag.version for tag in self._on_this_commit]
        # Once 1.0 is released, a tag 1.0rc1 on the same commit asks for nothing.
        released = [version for version in versions if version in self._releases]
        return [version for version in versions if all(version > each for each in released)]


def _list_local_tags(plan: Plan) -> dict[str, str]:
    # An annotated tag is an object of its own. The last field is then the commit that it names.
    columns = "--format=%(refname:strip=2) %(objectname) %(*objectname)"
    listing = try_capture("git", "for-each-ref", columns, "refs/tags", cwd=plan.file.root)
    rows = [line.split() for line in (listing or "").splitlines()]
    return {row[0]: row[-1] for row in rows}
