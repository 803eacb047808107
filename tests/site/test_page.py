"""Test what the front page shows, that it escapes text, and that it agrees with `install`."""

import json
import random
import re
import shlex
import shutil
import tomllib
from html.parser import HTMLParser
from itertools import product

import pytest
from packaging.version import Version

from pipeline.cuda.toolkits import CudaVersion
from pipeline.install.candidate import list_candidates
from pipeline.install.gpu_options import with_devices
from pipeline.install.pick import pick
from pipeline.machine.target import Target, Torch
from pipeline.record import Checkout, SourceRecord
from pipeline.release.manifest import PROVENANCE, Change
from pipeline.site.page import render_page
from tests.support.candidates import ARM, MAC, publish, release, serving, wheel
from tests.support.command import pipeline
from tests.support.machines import add_torch, make_environment

HOSTILE_TEXT = "</script><img src=x onerror=\"document.title='ran'\"> & {url}"


def extension(label, cuda, torch, *archs, **more):
    return wheel(label, cuda, *archs, torch=torch, name="ext", **more)


RELEASES = [
    release("20261227", extension("night", "13.0", "2.11"), prerelease=True),
    release("20261226", extension("bad", "13.0", "2.11"), yanked=HOSTILE_TEXT),
    release(
        "20261225",
        extension("cu131", "13.1", "2.11", "8.0;12.0;9.0+PTX", size=243_000_000),
        extension("cu128", "12.8", "2.10", python="cp312-cp312"),
        extension("spark", "13.0", "2.11", "12.1", platform=ARM),
        extension("cpu", None, "2.11", python="cp311-abi3"),
        extension("mac", None, "2.10", platform=MAC),
        commit="531bc03" + "f" * 33,
        previous="demo-20261224",
        changes=[Change(subject=HOSTILE_TEXT, kind="gpu", text="no longer runs on T4", loss=True)],
        source=SourceRecord(git=Checkout(commit="a" * 40, url="javascript:document.title='ran'")),
        omitted=[HOSTILE_TEXT],
    ),
    release("20261224", extension("old", "13.0", "2.11", "7.5;10.0")),
    release("20261223", extension("older", "13.0", "2.11", "7.5;10.0")),
    release("20261222", wheel("other", "13.0"), recipe=HOSTILE_TEXT, tag="other-20261222"),
]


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
    row = (
        "no no cubin cubin no cubin cubin JIT driver 590 JIT driver 590 JIT driver 590 cubin cubin"
    )
    assert f"CUDA 13.1, torch 2.11 Linux x86_64 · driver 580.65.06+ {row}" in page.text
    for words in ("243.0 MB", "no longer runs on T4", "531bc03fffff", "--from https://example."):
        assert words in page.text
    assert "p.json" in page.links
    for each in shown.manifest.wheels:
        assert f"{shown.urls[each.file]}#sha256={each.sha256}" in page.links


def test_a_releases_words_stay_text_and_nothing_is_loaded():
    page = Page(render_page(RELEASES, None))
    assert page.text.count(HOSTILE_TEXT) == 4
    assert page.tags.count("script") == 2
    assert not {"img", "link", "iframe"} & set(page.tags)
    assert not any(":" in link for link in page.links)


def test_a_site_with_no_release_says_so():
    assert "Nothing has been released yet" in Page(render_page([], None)).text


def target_from_form(form):
    """Return the machine that these answers describe."""
    system, machine = form["platform"].split()
    version, _, build = form["torch"].partition("+")
    torch = build and Torch(Version(version), None if build == "cpu" else CudaVersion.parse(build))
    bare = Target(system, machine, Version("26.0"), Version(form["python"]), torch=torch or None)
    return with_devices(bare, [form["gpu"] if system == "Linux" else "none"], form["driver"])


def chosen(form, name="ext"):
    return pick(
        [each for each in list_candidates(RELEASES) if each.name == name], target_from_form(form)
    ).candidate


def test_every_answer_in_the_page_is_the_one_that_install_gives():
    data = re.search(r'id="answers">(.*?)</script>', render_page(RELEASES, None))[1]
    project, candidates, seen = json.loads(data)[0], list_candidates(RELEASES[:-1]), set()
    keys = [question["key"] for question in project["questions"]]
    choices = ([value for value, _ in each["options"]] for each in project["questions"])
    for values, number in zip(product(*choices), project["table"], strict=True):
        candidate = pick(
            candidates, target_from_form(dict(zip(keys, values, strict=True)))
        ).candidate
        assert project["texts"][project["answers"][number][0]] == (
            candidate.file if candidate else ""
        )
        seen.add(candidate and candidate.version.local)
    assert seen == {None, "cu131", "cu128", "spark", "cpu", "mac", "old"}


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "install Chromium"
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


@pytest.fixture
def url(tmp_path):
    with serving(publish(tmp_path / "www/it's here", *RELEASES).parent) as root:
        yield f"{root}/it's%20here/"


def choose(page, form):
    script = """form => {
        const questions = document.forms.questions;
        for (const [name, value] of Object.entries(form)) questions.elements[name].value = value;
        questions.dispatchEvent(new Event("change"));
        return document.getElementById("wheel").textContent;
    }"""
    return page.evaluate(script, form)


@pytest.mark.full
def test_chromium_and_install_agree(browser, url, tmp_path):
    page = browser.new_context(permissions=["clipboard-read", "clipboard-write"]).new_page()
    faults, requests = [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url)
    assert page.inner_text("#wheel").startswith("ext-1.0+cu131")

    script = "all => Object.fromEntries(all.map(s => [s.name, [...s.options].map(o => o.value)]))"
    options = page.eval_on_selector_all("select:not([name=package])", script)
    forms = [dict(zip(options, each, strict=True)) for each in product(*options.values())]
    for form in random.Random(0).sample(forms, 150):
        candidate = chosen(form)
        assert choose(page, form) == (candidate.file if candidate else ""), form

    add_torch(make_environment(tmp_path / "env"), "2.11.0", "13.0")
    for gpu, driver, label in (("10.0", "590.44.01", "cu131"), ("10.0", "580.65.06", "old")):
        form = {"platform": "Linux x86_64", "gpu": gpu, "driver": driver, "torch": "2.11+cu130"}
        for name, value in form.items():
            page.select_option(f"[name={name}]", value)
        page.click("#commands > .command button")
        copied = shlex.split(page.evaluate("navigator.clipboard.readText()"))
        tool = shlex.split(page.inner_text("#tool").splitlines()[0])
        flags = ("--gpu", gpu, "--driver", driver, "--python", tmp_path / "env", "--dry-run")
        answer = json.loads(pipeline(*tool[1:], *flags, "--json").stdout)
        assert answer["version"] == f"1.0+{label}"
        assert copied == ["pip", "install", f"ext @ {answer['url']}#sha256={answer['sha256']}"]
        sources = tomllib.loads(page.text_content("#uv"))["tool"]["uv"]["sources"]
        assert sources == tomllib.loads(answer["uv"])["tool"]["uv"]["sources"]

    page.select_option("[name=gpu]", "7.0")
    assert "No wheel fits" in page.inner_text("#answer")
    assert not page.is_visible("#pip")
    page.select_option("[name=package]", "saxpy")
    assert page.inner_text("#wheel").startswith("saxpy-1.0+other")
    assert (faults, requests, page.title()) == ([], [url], "Install ext, saxpy")


@pytest.mark.full
@pytest.mark.parametrize(("scheme", "javascript"), [("dark", True), ("light", False)])
def test_it_fits_a_phone(browser, url, scheme, javascript):
    size = {"width": 360, "height": 740}
    context = browser.new_context(
        viewport=size, color_scheme=scheme, java_script_enabled=javascript
    )
    page = context.new_page()
    page.goto(url)
    assert page.evaluate("document.documentElement.scrollWidth") == size["width"]
    assert page.is_visible("#chooser") == javascript
    assert page.is_visible(".release[open] .gpus")
    red = page.evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))")
    assert (red < 50) == (scheme == "dark")
