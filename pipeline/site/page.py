"""Render the site's front page, which says which wheel to install, and each release's page.

The "Install" section is a form. `page_packages` lists its packages, `page_questions` defines it,
`page_answers` answers it, and `page_json` passes both to page.js. `page_releases` renders a
release. `page_facts` decides what they say about a wheel.
"""

import shlex
from base64 import b64encode
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from importlib.resources import files

from pipeline.formatting import join_names
from pipeline.release.manifest import CATALOG, Release
from pipeline.release.variants import list_copies, uv_command, variants_index_path
from pipeline.site.index import list_index_paths
from pipeline.site.page_answers import answer_project
from pipeline.site.page_html import Html, link, tag
from pipeline.site.page_json import encode_projects
from pipeline.site.page_packages import Offering, list_offering
from pipeline.site.page_releases import render_release, render_release_line
from pipeline.site.page_yanks import render_yanks

_INTRODUCTION = "Prebuilt wheels. Each one was inspected to find out where it runs."
_MAX_NAMES_IN_HEADING = 3


def render_page(releases: Sequence[Release], base_url: str | None = None) -> str:
    """Return the page. `releases` are newest first, and `base_url` is the site's URL, if known."""
    offering = list_offering(releases)
    projects = [package.label for package in offering.packages if not package.extras]
    if not projects:
        return _document("Wheels", _header("Wheels", "Nothing has been released yet."))

    names = ", ".join(projects)
    if len(projects) > _MAX_NAMES_IN_HEADING:
        names = f"{len(projects)} packages"
    answers = encode_projects(answer_project(package, offering) for package in offering.packages)
    sections = (
        render_yanks(releases),
        _install_section(offering, releases, base_url),
        _releases_section(releases),
    )
    return _document(
        f"Install {names}",
        _header(names, _INTRODUCTION),
        tag("main", *sections),
        _footer(releases),
        tag("script", answers, type="application/json", id="answers"),
        tag("script", _read_asset("page.js")),
    )


def render_release_page(release: Release) -> str:
    """Return the page for one release. It is one folder below the site's root."""
    urls = {name: url if "://" in url else f"../{url}" for name, url in release.urls.items()}
    relinked = release.model_copy(update={"urls": urls})
    title = release.manifest.tag
    return _document(
        title,
        _header(title, link("../index.html", "Find the wheel for your machine")),
        tag("main", tag("h2", "Release"), render_release(relinked, is_current=False, is_open=True)),
    )


def _document(title: str, *body: Html) -> str:
    style = _read_asset("page.css")
    script = _read_asset("page.js")
    # Only our own style and script may load or run, whatever a release's text contains.
    policy = f"default-src 'none'; style-src {_csp_hash(style)}; script-src {_csp_hash(script)}"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("title", title),
        tag("style", style),
    )
    html = tag("html", head, tag("body", *body), lang="en")
    return f"<!DOCTYPE html>\n{html}\n"


@cache
def _read_asset(name: str) -> Html:
    return Html(files("pipeline.site").joinpath(name).read_text("utf-8"))


def _csp_hash(text: str) -> str:
    """Return the hash that allows an inline style or script in a Content Security Policy."""
    digest = sha256(text.encode()).digest()
    return f"'sha256-{b64encode(digest).decode()}'"


def _header(heading: str, text: str) -> Html:
    return tag("header", tag("h1", heading), tag("p", text))


def _install_section(offering: Offering, releases: Sequence[Release], base_url: str | None) -> Html:
    other_ways = _other_ways_to_install(offering, base_url)
    variants = _install_with_variants(releases, base_url)
    return tag("section", tag("h2", "Install"), _chooser(), other_ways, variants)


def _chooser() -> Html:
    """Return the form and the place for its answer. Both are hidden until page.js fills them."""
    commands = tag(
        "div",
        _command_box("pip"),
        tag("details", tag("summary", "In a uv project"), _command_box("uv")),
        id="commands",
    )
    summary = tag("span", id="summary")
    answer = tag(
        "div",
        tag("ul", id="corrections"),
        tag(
            "p",
            tag("a", id="wheel"),
            tag("span", id="parts"),
            tag("b", "No wheel fits", id="no-fit"),
            summary,
        ),
        tag("ul", id="notes"),
        tag("ul", id="fixes"),
        commands,
        id="answer",
        aria_live="polite",
        tabindex="-1",
    )
    # The address holds the choice, so the browser must not put back what it remembers.
    form = tag("form", id="questions", autocomplete="off")
    return tag("div", form, answer, id="chooser", class_="card", hidden="")


def _other_ways_to_install(offering: Offering, base_url: str | None) -> Html:
    without_javascript = tag(
        "p",
        "Find your GPU in the table of the latest release below, then give that wheel's link to ",
        tag("code", "pip install"),
        ".",
    )
    warnings = [
        tag("p", f"Install only one of {join_names(names, most=8)}. They have the same files.")
        for names in offering.projects.values()
        if len(names) > 1
    ]
    url = shlex.quote(base_url or "URL")
    commands = [
        f"pipeline install {each.tool_argument()} --from {url}" for each in offering.packages
    ]
    return tag(
        "div",
        tag("noscript", without_javascript, *warnings),
        tag("p", "If you have cuda-wheel-pipeline, this command chooses the wheel for you:"),
        _command_box("tool", "\n".join(commands)),
        class_="aside",
    )


def _install_with_variants(releases: Sequence[Release], base_url: str | None) -> Html | None:
    """Return None unless a release that is no prerelease has wheel variants."""
    commands = []
    for release in releases:
        manifest = release.manifest
        if list_copies(manifest) and release.unyanked_wheels and not manifest.prerelease:
            index_url = f"{(base_url or 'URL').rstrip('/')}/{variants_index_path(manifest)}/"
            commands.append(uv_command(manifest.wheels[0].distribution, index_url))
    if not commands:
        return None
    text = tag("p", "Experimental: with wheel variants, uv chooses by your GPU and driver:")
    box = _command_box("variants", "\n".join(dict.fromkeys(commands)))
    return tag("div", text, box, class_="aside")


def _command_box(element_id: str, text: str = "") -> Html:
    """Return a command with a Copy button. page.js shows the button, which needs JavaScript."""
    code = tag("pre", tag("code", text, id=element_id))
    copy_button = tag("button", "Copy", type="button", hidden="")
    return tag("div", code, copy_button, class_="command")


def _releases_section(releases: Sequence[Release]) -> Html:
    """Show the current release of each recipe in full, and link to every release's own page."""
    by_recipe: dict[str, list[Release]] = defaultdict(list)
    for release in releases:
        by_recipe[release.manifest.recipe].append(release)
    cards: list[Html] = []
    for same_recipe in by_recipe.values():
        current = _find_current_release(same_recipe)
        cards.append(render_release(current, is_current=True, is_open=not cards))
    if len(releases) > len(cards):
        summary = tag("summary", tag("h3", f"All {len(releases)} releases"))
        lines = tag("ul", *map(render_release_line, releases), id="all-releases")
        cards.append(tag("details", summary, tag("div", lines), class_="card release"))
    return tag("section", tag("h2", "Releases"), *cards)


def _find_current_release(releases: Sequence[Release]) -> Release:
    """Return the newest release that is not a prerelease or fully yanked, or else the newest."""
    for release in releases:
        if not release.manifest.prerelease and release.unyanked_wheels:
            return release
    return releases[0]


def _footer(releases: Sequence[Release]) -> Html:
    index_links = [link(f"{path}/", path) for path in list_index_paths(releases)]
    return tag(
        "footer",
        tag("p", "Indexes for pip, one for each variant:", *index_links),
        tag("p", "All releases as JSON:", link(CATALOG, CATALOG)),
        class_="links",
    )
