"""Render one release on the front page: its GPU table, wheels, changes and provenance."""

from pipeline.formatting import format_size
from pipeline.release.manifest import (
    ATTESTATION,
    MANIFEST,
    NOTES,
    PROVENANCE,
    SBOM_SUFFIX,
    SIGNATURE,
    SUMS,
    Manifest,
    Release,
    Wheel,
)
from pipeline.site.page_facts import SEPARATOR, listed_wheel_facts
from pipeline.site.page_gpu_table import render_gpu_table
from pipeline.site.page_html import Html, link, tag

_DOCUMENT_LABELS = {
    NOTES: "notes",
    SUMS: "checksums",
    MANIFEST: "manifest",
    PROVENANCE: "provenance",
    SIGNATURE: "signature",
    ATTESTATION: "attestation",
}


def render_release(release: Release, is_current: bool) -> Html:
    """Return a section that the reader can expand. The current release starts expanded."""
    body = tag(
        "div",
        *render_gpu_table(release.manifest.wheels),
        *_wheel_list(release),
        *_changes(release.manifest),
        *_provenance(release),
    )
    summary = _summary(release, is_current)
    return tag("details", summary, body, class_="card release", open="" if is_current else None)


def _summary(release: Release, is_current: bool) -> Html:
    manifest = release.manifest
    marks = [tag("span", mark, class_=f"mark {mark}") for mark in _marks(release, is_current)]
    day = f"{manifest.date[:4]}-{manifest.date[4:6]}-{manifest.date[6:]}"
    count = len(manifest.wheels)
    noun = "wheel" if count == 1 else "wheels"
    details = tag("span", f"{day}{SEPARATOR}{count} {noun}", class_="quiet")
    return tag("summary", tag("h3", manifest.tag), *marks, details)


def _marks(release: Release, is_current: bool) -> list[str]:
    """List the words that are shown beside the release's tag. They are also CSS classes."""
    unyanked_wheels = release.unyanked_wheels
    marks = []
    if release.manifest.prerelease:
        marks.append("prerelease")
    elif is_current and unyanked_wheels:
        marks.append("latest")
    if not unyanked_wheels:
        marks.append("yanked")
    elif len(unyanked_wheels) < len(release.manifest.wheels):
        marks.append("partly yanked")
    return marks


def _wheel_list(release: Release) -> list[Html]:
    items = [_wheel_item(release, wheel) for wheel in release.manifest.wheels]
    return [tag("h4", "Wheels"), tag("ul", *items, class_="wheels")]


def _wheel_item(release: Release, wheel: Wheel) -> Html:
    details = [SEPARATOR.join(listed_wheel_facts(wheel))]
    sbom_url = release.urls.get(wheel.file + SBOM_SUFFIX)
    if sbom_url:
        details += [SEPARATOR, link(sbom_url, "SBOM")]
    symbols_url = release.urls.get(wheel.symbols_file)
    if symbols_url and wheel.debug_symbols:
        size = format_size(wheel.debug_symbols.size)
        details += [SEPARATOR, link(symbols_url, f"debug symbols ({size})")]
    parts = [
        link(f"{release.urls[wheel.file]}#sha256={wheel.sha256}", wheel.file),
        tag("span", format_size(wheel.size), class_="size"),
        tag("small", *details),
    ]
    if wheel.file not in release.yanked:
        return tag("li", *parts)
    # The reason may be empty.
    notice = f"Yanked: {release.yanked[wheel.file]}".strip(": ")
    return tag("li", *parts, tag("small", notice, class_="loss"), class_="gone")


def _changes(manifest: Manifest) -> list[Html]:
    if not manifest.previous:
        return []
    heading = tag("h4", f"Changes since {manifest.previous}")
    if not manifest.changes:
        return [heading, tag("p", "The GPUs, drivers and requirements are the same.")]
    items = []
    for change in manifest.changes:
        css_class = "loss" if change.loss else None
        items.append(tag("li", tag("code", change.subject), f" {change.text}", class_=css_class))
    return [heading, tag("ul", *items)]


def _provenance(release: Release) -> list[Html]:
    links = []
    for name, label in _DOCUMENT_LABELS.items():
        if name in release.urls:
            links.append(link(release.urls[name], label))
    if release.page:
        links.append(link(release.page, "release page"))
    origin = _describe_origin(release.manifest)
    return [tag("h4", "Provenance"), origin, tag("p", *links, class_="links")]


def _describe_origin(manifest: Manifest) -> Html:
    parts = ["Built from the recipe ", tag("code", manifest.recipe)]
    if manifest.commit:
        parts += [" at commit ", tag("code", manifest.commit[:12])]
        if manifest.dirty:
            parts.append(", with changes that were not committed")
    parts.append(".")
    if manifest.source.pypi:
        parts += [" The source is ", tag("code", manifest.source.pypi), " from PyPI."]
    git = manifest.source.git
    if git:
        repository = link(git.url, git.url or "a repository")
        parts += [" The source is ", repository, " at ", tag("code", git.commit[:12]), "."]
    if manifest.omitted:
        parts.append(f" This release leaves out {', '.join(manifest.omitted)}.")
    return tag("p", *parts)
