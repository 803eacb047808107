"""Render one release: its GPU table, wheels, changes and provenance."""

from collections.abc import Mapping
from urllib.parse import quote

from pipeline.formatting import format_size
from pipeline.release.manifest import (
    ATTESTATION,
    MANIFEST,
    NOTES,
    PROVENANCE,
    SBOM_SUFFIX,
    SIGNATURE,
    SUMS,
    Change,
    ChangeKind,
    Manifest,
    Release,
    Wheel,
)
from pipeline.site.page_facts import (
    SEPARATOR,
    describe_platform,
    describe_variant,
    listed_wheel_facts,
)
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
_CHANGE_LABELS: Mapping[str, str] = {
    ChangeKind.GPU: "GPU",
    ChangeKind.ARCH: "device code",
    ChangeKind.DRIVER: "minimum driver",
    ChangeKind.GLIBC: "minimum glibc",
    ChangeKind.PYTHON: "Python",
}


def release_page_path(release: Release) -> str:
    """Return the path of the release's own page. The release's folder must never change."""
    return f"details/{release.manifest.tag}.html"


def link_to_release(release: Release) -> Html:
    return link(quote(release_page_path(release)), release.manifest.tag)


def render_release(release: Release, is_current: bool, is_open: bool) -> Html:
    """Return a section that the reader can expand."""
    body = tag(
        "div",
        *render_gpu_table(release.manifest.wheels),
        *_changes(release.manifest),
        *_wheel_list(release),
        *_sdist_list(release),
        *_provenance(release),
    )
    summary = tag("summary", tag("h3", release.manifest.tag), *_labels(release, is_current))
    return tag("details", summary, body, class_="card release", open="" if is_open else None)


def render_release_line(release: Release) -> Html:
    """Return a list item that links to the release's own page."""
    return tag("li", link_to_release(release), *_labels(release, is_current=False))


def count_wheels(count: int) -> str:
    return "1 wheel" if count == 1 else f"{count} wheels"


def _labels(release: Release, is_current: bool) -> list[Html]:
    manifest = release.manifest
    marks = [tag("span", mark, class_=f"mark {mark}") for mark in _marks(release, is_current)]
    day = f"{manifest.date[:4]}-{manifest.date[4:6]}-{manifest.date[6:]}"
    details = f"{day}{SEPARATOR}{count_wheels(len(manifest.wheels))}"
    return [*marks, tag("span", details, class_="quiet")]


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


def _sdist_list(release: Release) -> list[Html]:
    items = []
    for sdist in release.manifest.sdists:
        url = release.urls.get(sdist.file)
        if url:
            size = tag("span", format_size(sdist.size), class_="size")
            items.append(tag("li", link(f"{url}#sha256={sdist.sha256}", sdist.file), size))
    return [tag("h4", "Source"), tag("ul", *items, class_="wheels")] if items else []


def _changes(manifest: Manifest) -> list[Html]:
    if not manifest.previous:
        return []
    heading = tag("h4", f"Changes since {manifest.previous}")
    if not manifest.changes:
        return [heading, tag("p", "The GPUs, drivers and requirements are the same.")]
    names = {wheel.job: _name_wheel(wheel) for wheel in manifest.wheels}
    items = [_change_item(change, names) for change in manifest.changes]
    return [heading, tag("ul", *items, class_="changes")]


def _name_wheel(wheel: Wheel) -> str:
    if wheel.is_pure:
        return wheel.distribution
    return f"{wheel.distribution} for {describe_variant(wheel)}, {describe_platform(wheel)}"


def _change_item(change: Change, names: Mapping[str, str]) -> Html:
    """Name the wheel and what changed in it. A wheel that was dropped has only its job's name."""
    wheel = " → ".join(names.get(job, job) for job in change.subject.split(" -> "))
    label = _CHANGE_LABELS.get(change.kind, change.kind)
    if change.loss:
        label = f"lost {label}"
    text = f" {label}: {change.text.replace(' -> ', ' → ')}"
    name = tag("b", wheel, title=change.subject)
    return tag("li", name, " —", text, class_="loss" if change.loss else None)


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
