"""Render the site's front page: one static file that tells a visitor which wheel to install.

The "Install" section is a form. `page_questions` defines it, `page_answers` answers it, and
`page_json` passes both to page.js. `page_releases` renders the "Releases" section. `page_facts`
decides what both sections say about a wheel.
"""

import shlex
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Sequence
from hashlib import sha256
from importlib.resources import files

from pipeline.install.candidate import Candidate, list_candidates
from pipeline.release.manifest import CATALOG, Release
from pipeline.site.index import list_index_paths
from pipeline.site.page_answers import answer_project
from pipeline.site.page_html import Html, link, tag
from pipeline.site.page_json import encode_projects
from pipeline.site.page_releases import render_release

_INTRODUCTION = "Prebuilt wheels. Each one was inspected to find out where it runs."


def render_page(releases: Sequence[Release], base_url: str | None = None) -> str:
    """Return the page. `releases` are newest first, and `base_url` is the site's URL, if known."""
    projects: dict[str, list[Candidate]] = defaultdict(list)
    for candidate in list_candidates(releases):
        projects[candidate.name].append(candidate)
    if not projects:
        return _document("Wheels", _header("Wheels", "Nothing has been released yet."))

    names = ", ".join(projects)
    answers = encode_projects(answer_project(wheels) for wheels in projects.values())
    return _document(
        f"Install {names}",
        _header(names, _INTRODUCTION),
        tag("main", _install_section(projects, base_url), _releases_section(releases)),
        _footer(releases),
        tag("script", answers, type="application/json", id="answers"),
        tag("script", _read_asset("page.js")),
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


def _read_asset(name: str) -> Html:
    return Html(files("pipeline.site").joinpath(name).read_text("utf-8"))


def _csp_hash(text: str) -> str:
    """Return the hash that allows an inline style or script in a Content Security Policy."""
    digest = sha256(text.encode()).digest()
    return f"'sha256-{b64encode(digest).decode()}'"


def _header(heading: str, text: str) -> Html:
    return tag("header", tag("h1", heading), tag("p", text))


def _install_section(project_names: Iterable[str], base_url: str | None) -> Html:
    other_ways = _other_ways_to_install(project_names, base_url)
    return tag("section", tag("h2", "Install"), _chooser(), other_ways)


def _chooser() -> Html:
    """Return the form and the place for its answer. Both are hidden until page.js fills them."""
    commands = tag(
        "div",
        _command_box("pip"),
        tag("details", tag("summary", "In a uv project"), _command_box("uv")),
        id="commands",
    )
    answer = tag(
        "div",
        tag("p", tag("a", id="wheel"), tag("span", id="summary")),
        tag("ul", id="notes"),
        commands,
        id="answer",
        aria_live="polite",
    )
    return tag("div", tag("form", id="questions"), answer, id="chooser", class_="card", hidden="")


def _other_ways_to_install(project_names: Iterable[str], base_url: str | None) -> Html:
    without_javascript = tag(
        "p",
        "Find your GPU in the newest release's table, then give that wheel's link to ",
        tag("code", "pip install"),
        ".",
    )
    url = base_url or "URL"
    commands = [shlex.join(["pipeline", "install", name, "--from", url]) for name in project_names]
    return tag(
        "div",
        tag("noscript", without_javascript),
        tag("p", "If you have cuda-wheel-pipeline, this command chooses the wheel for you:"),
        _command_box("tool", "\n".join(commands)),
        class_="aside",
    )


def _command_box(element_id: str, text: str = "") -> Html:
    """Return a command with a Copy button. page.js shows the button, which needs JavaScript."""
    code = tag("pre", tag("code", text, id=element_id))
    copy_button = tag("button", "Copy", type="button", hidden="")
    return tag("div", code, copy_button, class_="command")


def _releases_section(releases: Sequence[Release]) -> Html:
    current = _find_current_release(releases)
    sections = [render_release(release, is_current=release is current) for release in releases]
    return tag("section", tag("h2", "Releases"), *sections)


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
