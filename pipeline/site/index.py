"""The static site: a PEP 503 index for each channel, the catalog and the front page."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from html import escape

from pipeline.release.catalog import catalog_files
from pipeline.release.manifest import Release, Wheel
from pipeline.release.stores.folder_lock import FRONT_PAGE
from pipeline.site.page import render_page


def site_files(releases: Sequence[Release], base_url: str | None) -> dict[str, bytes]:
    """Every file of the site by its path, each after the ones that it links to."""
    return {
        **index_files(releases),
        FRONT_PAGE: render_page(releases, base_url).encode(),
        **catalog_files(releases),
    }


def index_files(releases: Sequence[Release]) -> dict[str, bytes]:
    links: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for release in releases:
        for wheel in release.manifest.wheels:
            channel = release.manifest.index_path(wheel)
            project = links[channel, wheel.distribution]
            # An unstamped wheel can be in several releases, and is good while one stands by it.
            if wheel.file not in project or wheel.file not in release.yanked:
                project[wheel.file] = _link(release, wheel, depth=channel.count("/") + 2)
    files = {}
    names = defaultdict(list)
    for (channel, name), project in sorted(links.items()):
        files[f"{channel}/{name}/index.html"] = _page(f"Links for {name}", project.values())
        names[channel].append(f'<a href="{name}/">{name}</a>')
    return files | {f"{each}/index.html": _page(each, names[each]) for each in names}


def _link(release: Release, wheel: Wheel, depth: int) -> str:
    url = release.urls[wheel.file]
    attributes = {
        "href": f"{url if '://' in url else '../' * depth + url}#sha256={wheel.sha256}",
        "data-requires-python": wheel.compatibility.requires_python,
        # PEP 714 renamed PEP 658's attribute; pip before 23.2 knows only the old name.
        "data-core-metadata": f"sha256={wheel.metadata_sha256}",
        "data-dist-info-metadata": f"sha256={wheel.metadata_sha256}",
        "data-yanked": release.yanked.get(wheel.file),
    }
    text = " ".join(f'{k}="{escape(v)}"' for k, v in attributes.items() if v is not None)
    return f"<a {text}>{escape(wheel.file)}</a>"


def _page(title: str, links: Iterable[str]) -> bytes:
    lines = [
        "<!DOCTYPE html>",
        '<html lang="en">',
        '<head><meta charset="utf-8"><meta name="pypi:repository-version" content="1.0">',
        f"<title>{escape(title)}</title></head>",
        f"<body><h1>{escape(title)}</h1>",
        *(f"{link}<br>" for link in links),
        "</body></html>\n",
    ]
    return "\n".join(lines).encode()
