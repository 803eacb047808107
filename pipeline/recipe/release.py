"""Define the recipe's `release` section."""

import re
from typing import Annotated

from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, Field

from pipeline.errors import suggest
from pipeline.recipe.pypi import PyPIOrSwitch
from pipeline.recipe.values import Boolean, Section, Url, optional

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_TAG_PLACEHOLDERS = ("name", "version", "date")
_COMPANION_GLOB = "wheels-[0-9]*-*"


def companion_tag(tag: str, addition: int) -> str:
    """Return the tag for an addition to a release that cannot take more files.

    It starts with a word, so that it neither starts a workflow nor looks like another version.
    """
    return f"wheels-{addition}-{tag}"


def _check_tag_template(template: str) -> str:
    placeholders = _PLACEHOLDER.findall(template)
    for name in placeholders:
        if name not in _TAG_PLACEHOLDERS:
            fix = suggest(name, _TAG_PLACEHOLDERS)
            raise ValueError(f"{{{name}}} cannot be used in a tag; {fix}")
    unique_part = "date" if "date" in placeholders else "version"
    if placeholders.count(unique_part) != 1:
        raise ValueError(
            "the tag must contain {date} or {version} exactly once, to make each tag unique"
        )

    sample = _PLACEHOLDER.sub("0", template)
    has_safe_characters = re.fullmatch(r"[A-Za-z0-9]+([._+-][A-Za-z0-9]+)*", sample)
    if not has_safe_characters or sample.endswith(".lock"):  # git does not allow that ending.
        raise ValueError(
            f"{template!r} must be valid both as a git tag and as a folder name; "
            "join letters, digits and placeholders with single '.', '_', '+' or '-'"
        )
    return template


class ReleaseSettings(Section):
    """How releases are named and published."""

    tag: Annotated[str, AfterValidator(_check_tag_template)] = optional(
        "{name}-{date}",
        "The template for release tags. It can contain `{name}`, `{version}` and `{date}`. "
        "`{date}` is `20261225` for the first release of a day, then `20261225.1`, and so on. "
        "Without `{date}`, as in `v{version}`, each version has one release.",
    )
    latest: Boolean = optional(
        False,
        "Whether to mark this recipe's newest release as Latest on GitHub. If the tag has no "
        "`{date}`, this is on unless you turn it off.",
    )
    index_url: Url | None = optional(
        None,
        "The public URL of your pip index, for the install commands that users see. Default: the "
        "GitHub Pages site, or the folder that you release to.",
    )
    pages: Boolean = optional(
        True,
        "Whether the workflow publishes the pip index on GitHub Pages. The index replaces any "
        "other Pages site of the repository.",
    )
    attest: Boolean = optional(
        True,
        "Whether the workflow signs a record of how each release was built, with `actions/attest`.",
    )
    sdist: Boolean = optional(
        False,
        "Whether the release also holds the project's sdist. It must contain every source file "
        "that the wheels' builds compiled.",
    )
    pypi: PyPIOrSwitch = optional(
        None,
        "Which files also go to PyPI. The workflow uploads them, and so does `pipeline upload`. "
        "`true` means all of them, and needs `stamp: build` or `stamp: none`. Prereleases are not "
        "uploaded.",
    )
    variants: Boolean = optional(
        False,
        "Experimental. Whether the release also holds wheel variants, among which uv chooses by "
        "GPU and driver. They are copies of the wheels, in an index of their own.",
    )
    require_gpu_test: Boolean = optional(
        False, "Whether to refuse to release a wheel if its `gpu-test` has not run."
    )
    keep_going: Boolean = optional(
        False,
        "Whether to publish the other jobs' wheels when a job fails. `--missing` adds the rest "
        "later.",
    )
    keep_prereleases: Annotated[int, Field(ge=1)] = optional(
        10, "The number of prereleases that `pipeline prune` keeps. It deletes the older ones."
    )

    @property
    def by_version(self) -> bool:
        """Whether a release is named by its version, and not by its date."""
        return "{date}" not in self.tag

    @property
    def marks_latest(self) -> bool:
        return self.latest if "latest" in self.model_fields_set else self.by_version

    def tag_for(self, name: str, version: str, date: str) -> str:
        """Return the tag of a release. The `!` of a version epoch becomes `_`."""
        return self.tag.format(name=name, version=version.replace("!", "_"), date=date)

    def own_tag_globs(self, name: str) -> list[str]:
        """Return patterns for the tags that only pipeline makes. A version's tag is not one."""
        if self.by_version:
            return [_COMPANION_GLOB]
        any_date = "[0-9]" * 8 + "*"
        template = self.tag.replace("+", r"\+")
        return [template.format(name=name, version="*", date=any_date), _COMPANION_GLOB]

    def parse_version(self, tag: str, name: str) -> Version | None:
        """Return the version that `tag` names, or None if it does not fit the template."""
        before, _, after = self.tag.replace("{name}", name).partition("{version}")
        if not self.by_version or not tag.startswith(before) or not tag.endswith(after):
            return None
        try:
            return Version(tag.removeprefix(before).removesuffix(after))
        except InvalidVersion:
            return None

    def parse_build_number(self, tag: str, name: str, date: str) -> int | None:
        """Return the build number in `tag`, or None if it is not a release tag of that date."""
        if self.by_version:
            return None
        template = self.tag.replace(".", r"\.").replace("+", r"\+")
        date_and_build = date + r"(?:\.([0-9]{1,2}))?"
        pattern = template.format(name=re.escape(name), version=".+", date=date_and_build)
        match = re.fullmatch(pattern, tag)
        if not match:
            return None
        return int(match[1] or 0)
