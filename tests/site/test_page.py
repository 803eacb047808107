"""Test what the site's pages show without a browser, and that they escape text."""

from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import urljoin, urlsplit
from urllib.request import url2pathname

from pipeline.release.manifest import PROVENANCE, Sdist
from pipeline.site.page import render_page, render_release_page
from tests.support.candidates import publish, wheel
from tests.support.sites import HOSTILE_TEXT, RELEASES, SIBLINGS, one_release


class Page(HTMLParser):
    """The tags, links and text that a browser without JavaScript sees."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += "" if self.tags[-1:] in (["script"], ["style"]) else f"{data} "


def test_without_javascript_it_shows_gpus_drivers_sizes_changes_and_provenance():
    shown = RELEASES[2].model_copy(update={"urls": RELEASES[2].urls | {PROVENANCE: "p.json"}})
    page = Page(render_page([shown], "https://example.invalid/wheels/"))
    row = "no no cubin cubin no cubin cubin JIT driver 590 JIT driver 590 no cubin no"
    assert f"CUDA 13.1, torch 2.11 Linux x86_64 · driver 580.65.06+ {row}" in page.text
    for words in ("243.0 MB", "no longer runs on T4", "531bc03fffff", "--from https://example."):
        assert words in page.text
    assert "p.json" in page.links
    for each in shown.manifest.wheels:
        assert f"{shown.urls[each.file]}#sha256={each.sha256}" in page.links


def test_a_releases_words_stay_text_and_nothing_is_loaded():
    page = Page(render_page(RELEASES, None))
    assert page.text.count(HOSTILE_TEXT) == 4
    own_page = Page(render_release_page(RELEASES[1]))
    assert own_page.text.count(HOSTILE_TEXT) == 1
    assert not {"img", "script"} & set(own_page.tags)
    assert page.tags.count("script") == 2
    assert not {"img", "link", "iframe"} & set(page.tags)
    assert not any(":" in link for link in page.links)


def test_a_site_with_no_release_says_so():
    assert "Nothing has been released yet" in Page(render_page([], None)).text


def test_every_wheel_is_two_links_from_the_front_page_until_its_release_is_deleted(tmp_path):
    def linked_files(path):
        urls = [urljoin(path.as_uri(), link) for link in Page(path.read_text()).links]
        return {Path(url2pathname(urlsplit(url).path)) for url in urls}

    site = publish(tmp_path, *RELEASES)
    release_pages = {path for path in linked_files(site / "index.html") if path.suffix == ".html"}
    assert len(release_pages) == len(RELEASES)
    reached = set().union(*map(linked_files, release_pages))
    assert reached == {site / "index.html", *site.glob("releases/*/*.*")}

    publish(site, RELEASES[0])
    assert [path.name for path in site.glob("details/*")] == ["demo-20261227.html"]


def test_a_releases_page_links_its_sdist():
    sdist = Sdist(file="saxpy-1.0.tar.gz", sha256="a" * 64, size=2000, job="linux-cpu-x86_64")
    [shown] = one_release(wheel("cpu"), sdists=[sdist])
    shown = shown.model_copy(update={"urls": shown.urls | {sdist.file: f"r/{sdist.file}"}})
    assert f"../r/{sdist.file}#sha256={sdist.sha256}" in Page(render_release_page(shown)).links


def test_without_javascript_it_warns_of_siblings():
    text = Page(render_page(one_release(*SIBLINGS))).text
    assert "Install only one of saxpy-cpu, saxpy-cu12 and saxpy-cu13." in text
