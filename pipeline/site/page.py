"""The index's front page: one static file that says which wheel to install."""

import json
import shlex
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Sequence
from hashlib import sha256
from importlib.resources import files

from pipeline.install.candidate import Candidate, candidates_of
from pipeline.release.manifest import CATALOG, Release
from pipeline.site.page_answers import answers_for
from pipeline.site.page_html import Html, link, tag
from pipeline.site.page_releases import release_section


def render_page(releases: Sequence[Release], base_url: str | None = None) -> str:
    """`releases` come newest first. `base_url` is where people reach the site, if that is known."""
    projects: dict[str, list[Candidate]] = defaultdict(list)
    for candidate in candidates_of(releases):
        projects[candidate.name].append(candidate)
    title = ", ".join(projects) or "Wheels"
    style, script = (_asset(name) for name in ("page.css", "page.js"))
    # Nothing but our own style and script may load or run, whatever a release's text holds.
    policy = f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("title", f"Install {title}" if projects else title),
        tag("style", Html(style)),
    )
    if not projects:
        body = [tag("header", tag("h1", title), tag("p", "Nothing has been released yet."))]
        return f"<!DOCTYPE html>\n{tag('html', head, tag('body', *body), lang='en')}\n"
    answers = json.dumps([answers_for(each) for each in projects.values()], separators=(",", ":"))
    current = next((each for each in releases if _stands(each)), releases[0])
    sections = (release_section(each, latest=each is current) for each in releases)
    body = [
        tag(
            "header",
            tag("h1", title),
            tag("p", "Prebuilt wheels. What each one runs on was read from its bytes."),
        ),
        tag(
            "main",
            tag("section", tag("h2", "Install"), _chooser(), _other_ways(projects, base_url)),
            tag("section", tag("h2", "Releases"), *sections),
        ),
        _footer(releases),
        tag("script", Html(answers.replace("<", r"\u003c")), type="application/json", id="answers"),
        tag("script", Html(script)),
    ]
    return f"<!DOCTYPE html>\n{tag('html', head, tag('body', *body), lang='en')}\n"


def _asset(name: str) -> str:
    return files("pipeline.site").joinpath(name).read_text("utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


def _stands(release: Release) -> bool:
    manifest = release.manifest
    return not manifest.prerelease and any(w.file not in release.yanked for w in manifest.wheels)


def _command(text: str = "", name: str | None = None) -> Html:
    copy = tag("button", "Copy", type="button", hidden="")
    return tag("div", tag("pre", tag("code", text, id=name)), copy, class_="command")


def _chooser() -> Html:
    """Empty and hidden until the script fills it."""
    found = tag(
        "div",
        _command(name="pip"),
        tag("details", tag("summary", "In a uv project"), _command(name="uv")),
        id="commands",
    )
    answer = tag(
        "div",
        tag("p", tag("a", id="wheel"), tag("span", id="summary")),
        tag("ul", id="notes"),
        found,
        id="answer",
        aria_live="polite",
    )
    return tag("div", tag("form", id="questions"), answer, id="chooser", class_="card", hidden="")


def _other_ways(projects: Iterable[str], base_url: str | None) -> Html:
    commands = (
        shlex.join(["pipeline", "install", name, "--from", base_url or "URL"]) for name in projects
    )
    by_hand = (
        "Find your GPU in the newest release's table, then give that wheel's link to ",
        tag("code", "pip install"),
        ".",
    )
    return tag(
        "div",
        tag("noscript", tag("p", *by_hand)),
        tag("p", "With cuda-wheel-pipeline installed, this looks at the machine for you:"),
        _command("\n".join(commands), "tool"),
        class_="aside",
    )


def _footer(releases: Sequence[Release]) -> Html:
    channels = {
        each.manifest.index_path(wheel) for each in releases for wheel in each.manifest.wheels
    }
    return tag(
        "footer",
        tag(
            "p",
            "Indexes for pip, one for each variant:",
            *(link(f"{c}/", c) for c in sorted(channels)),
        ),
        tag("p", "For programs:", link(CATALOG, CATALOG)),
        class_="links",
    )
