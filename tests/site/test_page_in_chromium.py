"""Use the front page in Chromium, as a visitor would."""

import hashlib
import json
import random
import shlex
import tomllib
from itertools import product
from urllib.parse import urlencode, urljoin

import pytest

from pipeline.install.candidate import list_candidates
from pipeline.install.pick import pick
from pipeline.release.changes import compare_sets
from tests.support.candidates import ARM, publish, release, serving, wheel
from tests.support.chromium import open_chromium
from tests.support.command import pipeline
from tests.support.machines import add_torch, make_environment
from tests.support.sites import (
    HOSTILE_TEXT,
    RELEASES,
    SIBLINGS,
    SITES,
    one_release,
    parts,
    target_from_form,
)

pytestmark = pytest.mark.full

TWO_CUDAS = one_release(
    wheel("cu130", "13.0", "9.0;10.0"),
    wheel("cu126", "12.6", "7.5;9.0"),
    wheel("spark", "13.0", "12.1", platform=ARM),
)


@pytest.fixture(scope="module")
def browser():
    with open_chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, tmp_path):
    """Return a function that publishes releases and opens their page. A page error fails."""
    faults = []

    def visit(releases, address="", **options):
        publish(tmp_path / "www/it's here", *releases)
        permissions = ["clipboard-read", "clipboard-write"]
        page = browser.new_context(permissions=permissions, **options).new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.goto(f"{root}/it's%20here/{address}")
        return page

    def no_icon(request):
        return request.path == "/favicon.ico" and (204, {})

    with serving(tmp_path / "www", no_icon) as root:
        yield visit
        for context in browser.contexts:
            context.close()
    assert not faults


def choose(page, **form):
    for name, value in form.items():
        page.select_option(f"[name={name}]", value)


def shown_form(page):
    return page.evaluate("Object.fromEntries(new FormData(document.forms.questions))")


def label(page):
    """Return the local version of the wheel in the visible pip command, or None."""
    if not page.is_visible("#pip"):
        return None
    return page.inner_text("#pip").split("%2B")[1].split("-")[0]


def follow_first_fix(page):
    page.click("#fixes a >> nth=0")
    page.wait_for_selector("#pip")


def test_after_back_the_command_fits_what_the_form_shows(visit):
    page = visit(TWO_CUDAS)
    assert label(page) == "cu130"
    choose(page, gpu="7.5")
    page.click("footer a >> nth=0")
    page.wait_for_url("**/cu126/")
    page.go_back()
    assert (shown_form(page)["gpu"], label(page)) == ("7.5", "cu126")


def test_a_reload_and_a_shared_address_keep_the_choice(visit, browser, tmp_path):
    page = visit(RELEASES)
    choose(page, package="saxpy", gpu="8.6", driver="older", python="3.11")
    choose(page, package="ext", gpu="9.0", driver="525.60.13", python="3.12", torch="2.10+cu128")
    before = shown_form(page), label(page)
    assert before[1] == "cu128"
    page.reload()
    assert (shown_form(page), label(page)) == before

    choice = page.url.partition("#")[2]
    for address in (page.url, f"{(tmp_path / 'www').as_uri()}/it's%20here/index.html#{choice}"):
        friend = browser.new_page()
        friend.goto(address)
        assert (shown_form(friend), label(friend)) == before
        choose(friend, package="saxpy")
        friend.reload()
        # That package has other ranges of drivers, and the friend's is too old for it.
        form = shown_form(friend)
        assert (form["gpu"], form["driver"], label(friend)) == ("9.0", "older", None)


def test_a_shared_address_is_only_text(visit):
    keys = ["package", "platform", "gpu", "driver", "python", "torch", "releases"]
    page = visit(RELEASES)
    usual = shown_form(page), page.inner_text("#pip"), page.inner_text("#tool")
    for value in (f"{HOSTILE_TEXT}'; echo ran #", "__proto__"):
        query = urlencode(dict.fromkeys([*keys, "__proto__", "elements"], value))
        page.goto(urljoin(page.url, f"?{query}#{query}&%E0%A4%A"))
        assert (shown_form(page), page.inner_text("#pip"), page.inner_text("#tool")) == usual
        assert page.locator("#corrections li").count() == len(keys)
        assert "ran" not in page.inner_text("#corrections") + page.title()


def test_when_nothing_fits_it_gives_the_reason_and_a_link_to_the_nearest_wheel(visit):
    page = visit(SITES["a CPU wheel for another Python"])
    choose(page, gpu="7.0", python="3.10")
    assert label(page) is None
    assert page.locator("#notes li").all_inner_texts() == [
        "is built with CUDA 13.0, which has dropped V100 (7.0)",
        "needs Python 3.12; you have 3.10",
    ]
    other_gpu, cpu_wheel, _ = page.locator("#fixes li").all_inner_texts()
    assert "such as A100 (8.0)" in other_gpu
    assert "the CPU wheel" in cpu_wheel and "Python 3.15" in cpu_wheel
    follow_first_fix(page)
    form = shown_form(page)
    assert (form["gpu"], form["python"], label(page)) == ("8.0", "3.12", "cu130")
    page.go_back()
    page.wait_for_selector("#fixes a")
    assert (shown_form(page)["gpu"], label(page)) == ("7.0", None)


def test_a_container_gets_only_the_wheel_that_was_built_in_it(visit):
    page = visit(SITES["NGC and a public torch"])
    assert label(page) == "public"
    assert "CUDA 13.0, NGC container 25.08" in page.text_content("body")
    page.select_option("[name=torch]", label="NGC container 25.08")
    page.reload()
    assert label(page) == "ngc25.8"
    assert "only for NGC container 25.08" in page.inner_text("#summary")
    page.select_option("[name=torch]", label="Another NGC container")
    assert label(page) is None
    assert "nvcr.io/nvidia/pytorch:25.10-py3" in page.inner_text("#fixes")
    follow_first_fix(page)
    assert label(page) == "ngc25.10"


def test_with_one_driver_for_all_wheels_it_asks_and_states_the_floor(visit):
    page = visit(SITES["one CUDA wheel"])
    assert page.is_visible("[name=driver]")
    assert "needs NVIDIA driver 580.65.06 or newer" in page.inner_text("#summary")
    page.select_option("[name=driver]", label="Older than 580.65.06")
    assert label(page) is None
    assert "the NVIDIA driver to 580.65.06 or newer" in page.inner_text("#fixes")


def test_a_range_of_drivers_is_never_called_the_visitors_version(visit):
    page = visit(TWO_CUDAS)
    choose(page, gpu="10.0", driver="525.60.13")
    assert "your driver is older than 580" in page.inner_text("#summary")
    assert "525" not in page.inner_text("#answer")


@pytest.mark.parametrize(
    ("site", "reason"),
    [
        ("one CUDA wheel", "No CPU wheel is available for Linux x86_64."),
        ("a CPU wheel for another Python", "The closest CPU wheel, 1.0+cpu, needs Python 3.15"),
    ],
)
def test_with_no_gpu_and_no_cpu_wheel_that_is_the_reason(visit, site, reason):
    page = visit(SITES[site])
    choose(page, gpu="none")
    assert page.inner_text("#summary").startswith(reason)
    assert not page.is_visible("[name=driver]")
    follow_first_fix(page)


def test_a_spark_is_corrected_to_aarch64(visit):
    page = visit(TWO_CUDAS)
    for form in ({"gpu": "12.1"}, {"platform": "Linux x86_64"}):
        choose(page, **form)
        assert (shown_form(page)["platform"], label(page)) == ("Linux aarch64", "spark")
        assert "(DGX Spark) is an aarch64 machine" in page.inner_text("#corrections")
    choose(page, gpu="9.0")
    assert (shown_form(page)["platform"], label(page)) == ("Linux x86_64", "cu130")

    page = visit(one_release(wheel("cu130", "13.0")), "#platform=Linux+x86_64&gpu=12.1")
    assert label(page) is None
    assert page.inner_text("#summary") == "There is no wheel for Linux aarch64."
    follow_first_fix(page)


def test_each_change_names_its_wheel_and_what_changed(visit):
    old = [wheel("a", "12.8", "7.5;9.0"), wheel("a", "13.0", "9.0", platform=ARM), wheel("cpu")]
    new = [
        wheel("b", "12.8", "9.0", glibc="2.28"),
        wheel("b", "13.0", "9.0", platform=ARM, min_driver="590"),
    ]
    page = visit(one_release(*new, previous="demo-20261224", changes=compare_sets(old, new)))
    assert page.locator(".changes li").all_inner_texts() == [
        "saxpy for CUDA 12.8, Linux x86_64 — lost GPU: T4 (7.5): native → none",
        "saxpy for CUDA 12.8, Linux x86_64 — device code: removed sm_75",
        "saxpy for CUDA 12.8, Linux x86_64 — minimum glibc: any → 2.28",
        "saxpy for CUDA 13.0, Linux aarch64 — minimum driver: 580.65.06 → 590",
        "linux-cpu-x86_64-cpu — wheel: dropped",
    ]


@pytest.mark.parametrize("javascript", [True, False])
def test_a_yanked_wheel_is_marked_near_the_top_and_on_its_channels_pages(visit, javascript):
    bad = wheel("bad", "13.0")
    releases = [
        release("20261226", wheel("new", "13.0")),
        release("20261225", bad, yanked=HOSTILE_TEXT),
    ]
    page = visit(releases, java_script_enabled=javascript, viewport={"width": 360, "height": 740})
    notice = page.locator("#yanks")
    assert bad.file in notice.inner_text() and HOSTILE_TEXT in notice.inner_text()
    box = notice.bounding_box()
    assert box["y"] + box["height"] < 740
    for link in ("footer a >> text=cu130", "a >> text=saxpy"):
        with page.expect_navigation():
            page.click(link)
        text = page.inner_text("body")
        assert f"{bad.file} (yanked: {HOSTILE_TEXT})" in text
        assert text.count("yanked") == 1


def test_the_keyboard_is_enough(visit):
    page = visit(TWO_CUDAS)

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    # On the way to the last GPU, the arrow key passes the Spark and both Jetsons.
    press("Tab", "Tab", "Home", *["ArrowDown"] * 11)
    assert (shown_form(page)["platform"], shown_form(page)["gpu"]) == ("Linux x86_64", "7.0")
    press("Tab", "Tab", "Tab", "Enter")
    page.wait_for_selector("#pip")
    press("Tab", "Tab", "Enter")
    assert page.evaluate("navigator.clipboard.readText()") == page.inner_text("#pip")
    assert label(page) == "cu126"


def test_chromium_and_install_agree(visit, tmp_path):
    page = visit(RELEASES)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.reload()
    assert (label(page), page.title(), len(requests)) == ("cu131", "Install ext, saxpy", 1)

    script = "all => Object.fromEntries(all.map(s => [s.name, [...s.options].map(o => o.value)]))"
    options = page.eval_on_selector_all("select:not([name=package])", script)
    forms = [dict(zip(options, each, strict=True)) for each in product(*options.values())]
    sample = random.Random(0).sample(forms, 150)
    wheel_for_each = """forms => forms.map(form => {
        showChoice(new URLSearchParams(form));
        return document.getElementById("wheel").textContent;
    })"""
    candidates = list_candidates(RELEASES[:-1])
    for form, file in zip(sample, page.evaluate(wheel_for_each, sample), strict=True):
        chosen = pick(candidates, target_from_form(form), form["releases"] == "pre").candidate
        assert file == (chosen.file if chosen else ""), form

    add_torch(make_environment(tmp_path / "env"), "2.11.0", "13.0")
    choose(page, platform="Linux x86_64", gpu="10.0", python="3.12", torch="2.11+cu130")
    for driver, releases, expected in (
        ("590.44.01", "stable", "cu131"),
        ("580.65.06", "stable", "old"),
        ("580.65.06", "pre", "night"),
    ):
        choose(page, driver=driver, releases=releases)
        page.click("#commands > .command button")
        copied = shlex.split(page.evaluate("navigator.clipboard.readText()"))
        tool = shlex.split(page.inner_text("#tool"))
        flags = ("--gpu", "10.0", "--driver", driver, "--python", tmp_path / "env", "--dry-run")
        answer = json.loads(pipeline(*tool[1:], *flags, "--json").stdout)
        assert answer["version"] == f"1.0+{expected}"
        requirement = f"ext @ {answer['url']}#sha256={answer['sha256']}"
        assert copied[:4] == ["pip", "install", requirement, "$(pip"]
        sources = tomllib.loads(page.text_content("#uv"))["tool"]["uv"]["sources"]
        assert sources == tomllib.loads(answer["uv"])["tool"]["uv"]["sources"]


@pytest.mark.parametrize(("scheme", "javascript"), [("dark", True), ("light", False)])
def test_it_fits_a_phone(visit, scheme, javascript):
    size = {"width": 360, "height": 740}
    page = visit(RELEASES, viewport=size, color_scheme=scheme, java_script_enabled=javascript)
    assert page.evaluate("document.documentElement.scrollWidth") == size["width"]
    assert page.is_visible("#chooser") == javascript
    assert page.is_visible(".release[open] .gpus")
    red = page.evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))")
    assert (red < 50) == (scheme == "dark")


def test_siblings_are_one_package_and_the_page_warns_of_the_others(visit):
    page = visit(one_release(*SIBLINGS))
    assert page.inner_text("h1") == "saxpy"
    assert not page.is_visible("[name=package]")
    assert page.inner_text("#pip").startswith("pip install 'saxpy-cu13 @ ")
    choose(page, gpu="7.0")
    assert page.inner_text("#pip").startswith("pip install 'saxpy-cu12 @ ")
    assert page.inner_text("#notes").endswith("pip uninstall saxpy-cpu saxpy-cu13")
    assert page.inner_text("#tool").startswith("pipeline install saxpy --from ")


def test_the_command_for_a_set_links_every_wheel_of_it(visit):
    page = visit(one_release(*parts("1")), "#package=trio[torch]&gpu=8.0&torch=2.10%2Bcu128")
    requirements = [word for word in shlex.split(page.inner_text("#pip")) if " @ " in word]
    names, urls = zip(*(each.split(" @ ") for each in requirements), strict=True)
    assert names == ("trio[torch]", "trio-torch", "trio-cu12")
    for url in urls:
        assert url.endswith(hashlib.sha256(page.request.get(url).body()).hexdigest())
    assert page.locator("#parts a").count() == 2
    assert shlex.split(page.inner_text("#tool"))[2] == "trio[torch]"
    sources = tomllib.loads(page.text_content("#uv"))["tool"]["uv"]["sources"]
    assert [each["url"] for each in sources.values()] == [url.partition("#")[0] for url in urls]

    choose(page, gpu="7.5")
    assert "trio-cu12 1.0+cu128.1, which has no code for T4" in page.inner_text("#summary")
    follow_first_fix(page)
