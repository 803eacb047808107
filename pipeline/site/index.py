"""Render the pages that pip reads: one PEP 503 index for each channel, and one for variants."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from urllib.parse import quote

from pipeline.release.manifest import Release, VariantCopy, Wheel
from pipeline.release.variants import list_copies, render_site_lists, variants_index_path


@dataclass(frozen=True)
class _Link:
    html: str
    yank_notice: str
    """Text for people, because a browser does not show `data-yanked`. Empty if not yanked."""


def list_index_paths(releases: Iterable[Release]) -> list[str]:
    """List the path of each index inside the site, such as `cu130` or `pre/cpu`."""
    paths: set[str] = set()
    for release in releases:
        manifest = release.manifest
        paths.update(manifest.index_path(wheel) for wheel in manifest.wheels)
        if list_copies(manifest):
            paths.add(variants_index_path(manifest))
    return sorted(paths)


def render_indexes(releases: Sequence[Release]) -> dict[str, bytes]:
    """Return every index page by its path. Each page comes after the pages that it links to."""
    pages = render_site_lists(releases)
    list_links = defaultdict(list)
    for path in pages:
        folder, _, name = path.rpartition("/")
        list_links[folder].append(f'<a href="{quote(name)}">{escape(name)}</a>')

    project_links = defaultdict(list)
    for (index_path, project), links in sorted(_collect_wheel_links(releases).items()):
        lines = [link.html + link.yank_notice for link in links.values()]
        lines += list_links[f"{index_path}/{project}"]
        pages[f"{index_path}/{project}/index.html"] = _render_links(f"Links for {project}", lines)
        project_links[index_path].append(f'<a href="{project}/">{project}</a>')
        for file, link in links.items():
            if link.yank_notice:
                project_links[index_path].append(escape(file) + link.yank_notice)
    for index_path in project_links:
        pages[f"{index_path}/index.html"] = _render_links(index_path, project_links[index_path])
    return pages


def _collect_wheel_links(releases: Sequence[Release]) -> dict[tuple[str, str], dict[str, _Link]]:
    """Map each (index path, project) to its links, which are keyed by the wheel's file name."""
    all_links: dict[tuple[str, str], dict[str, _Link]] = defaultdict(dict)
    for release in releases:
        for wheel in release.manifest.wheels:
            for index_path in release.manifest.index_paths(wheel):
                links = all_links[index_path, wheel.distribution]
                # A wheel with no stamp can be in several releases. The index marks it as yanked
                # only if all of those releases have yanked it.
                if wheel.file not in links or wheel.file not in release.yanked:
                    links[wheel.file] = _wheel_link(release, wheel, wheel, index_path)
            # Someone may have deleted a copy from a release on GitHub.
            for copy in (each for each in wheel.variants if each.file in release.urls):
                index_path = variants_index_path(release.manifest)
                links = all_links[index_path, wheel.distribution]
                links[copy.file] = _wheel_link(release, wheel, copy, index_path)
    return all_links


def _wheel_link(
    release: Release, wheel: Wheel, linked: Wheel | VariantCopy, index_path: str
) -> _Link:
    """Link to the wheel, or to a copy of it. A copy is yanked together with its wheel."""
    url = release.urls[linked.file]
    if "://" not in url:
        # The URL starts at the site's root, but the page is in <index_path>/<project>/.
        depth = index_path.count("/") + 2
        url = "../" * depth + url
    attributes = {
        "href": f"{url}#sha256={linked.sha256}",
        "data-requires-python": wheel.compatibility.requires_python,
        # PEP 714 renamed PEP 658's attribute, and pip before 23.2 knows only the old name.
        "data-core-metadata": f"sha256={linked.metadata_sha256}",
        "data-dist-info-metadata": f"sha256={linked.metadata_sha256}",
        "data-yanked": release.yanked.get(wheel.file),
    }
    pairs = [f'{name}="{escape(value)}"' for name, value in attributes.items() if value is not None]
    html = f"<a {' '.join(pairs)}>{escape(linked.file)}</a>"
    reason = release.yanked.get(wheel.file)
    if reason is None:
        return _Link(html, "")
    notice = f"yanked: {reason}" if reason else "yanked"
    return _Link(f"<s>{html}</s>", f" <strong>({escape(notice)})</strong>")


def _render_links(title: str, links: Iterable[str]) -> bytes:
    lines = [
        "<!DOCTYPE html>",
        '<html lang="en">',
        '<head><meta charset="utf-8"><meta name="pypi:repository-version" content="1.0">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title></head>",
        f'<body style="overflow-wrap: anywhere"><h1>{escape(title)}</h1>',
        *(f"<p>{link}</p>" for link in links),
        "</body></html>\n",
    ]
    return "\n".join(lines).encode()
