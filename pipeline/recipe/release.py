"""The recipe's `release` key."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from pipeline.errors import suggest
from pipeline.recipe.values import Section, Switch, key

_PLACEHOLDERS = ("name", "version", "date")


def _tag(pattern: str) -> str:
    used = re.findall(r"\{([^{}]*)\}", pattern)
    for name in used:
        if name not in _PLACEHOLDERS:
            raise ValueError(f"{{{name}}} cannot stand in a tag; {suggest(name, _PLACEHOLDERS)}")
    if used.count("date") != 1:
        raise ValueError("a tag needs {date}, once, to tell its release from the others")
    sample = re.sub(r"\{[^{}]*\}", "0", pattern)
    if not re.fullmatch(r"[A-Za-z0-9]+([._+-][A-Za-z0-9]+)*", sample) or sample.endswith(".lock"):
        raise ValueError(
            f"{pattern!r} cannot name both a git tag and a folder; "
            "join letters, digits and placeholders with single '.', '_', '+' or '-'"
        )
    return pattern


def _url(text: str) -> str:
    if not re.fullmatch(r"https?://[A-Za-z0-9][\w.:~%+/-]*", text, re.ASCII):
        raise ValueError(f"{text!r} is no plain URL; write one such as https://example.org/whl")
    return text.rstrip("/")


class ReleaseSettings(Section):
    """How releases are named and published."""

    tag: Annotated[str, AfterValidator(_tag)] = key(
        "{name}-{date}",
        "The tag, from `{name}`, `{version}` and `{date}`, which gains `.N` after the first.",
    )
    latest: Switch = key(False, "Whether GitHub marks the newest release as Latest.")
    index_url: Annotated[str, AfterValidator(_url)] | None = key(
        None, "Where users reach the index. Default: the Pages site, or the folder."
    )
    pages: Switch = key(True, "Whether the workflow deploys the index to GitHub Pages.")
    attest: Switch = key(True, "Whether the workflow attests each release with `actions/attest`.")
    pypi: Switch = key(False, "Whether the workflow also uploads to PyPI, by trusted publishing.")
    require_gpu_test: Switch = key(False, "Refuse a wheel whose `gpu-test` has not run.")
    keep_prereleases: Annotated[int, Field(ge=1)] = key(
        10, "How many of the newest prereleases `pipeline prune` leaves."
    )

    def tag_for(self, name: str, version: str, date: str) -> str:
        return self.tag.format(name=name, version=version.replace("!", "_"), date=date)

    def tag_glob(self, name: str) -> str:
        """Matches every tag that a release creates, in the syntax of a workflow's filters."""
        return self.tag.replace("+", r"\+").format(name=name, version="*", date="[0-9]" * 8 + "*")

    def build_of(self, tag: str, name: str, date: str) -> int | None:
        """The build number in `tag`, if a release on that date could have been given it."""
        pattern = re.sub(r"[.+]", r"\\\g<0>", self.tag).format(
            name=re.escape(name), version=".+", date=rf"{date}(?:\.([0-9]{{1,2}}))?"
        )
        match = re.fullmatch(pattern, tag)
        return int(match[1] or 0) if match else None
