"""One release on the front page: its GPU table, wheels, changes and provenance."""

import re
from collections.abc import Iterator, Sequence

from pipeline.compatibility import UNSUPPORTED
from pipeline.cuda.arch import Capability
from pipeline.cuda.coverage import Verdict
from pipeline.cuda.drivers import spell_driver
from pipeline.cuda.gpus import GPU_NAMES
from pipeline.gate.findings import in_bytes
from pipeline.release import manifest as names
from pipeline.release.manifest import Release, Wheel
from pipeline.site.page_html import Html, link, tag

_VERDICTS = {
    Verdict.NATIVE: "cubin",
    Verdict.JIT: "JIT",
    Verdict.PARTIAL: "part",
    Verdict.NONE: "no",
}
_LEGEND = {
    Verdict.NATIVE: "compiled for this GPU",
    Verdict.JIT: "compiled from PTX at first launch",
    Verdict.PARTIAL: "some kernels are missing",
}
_DOCUMENTS = {
    names.NOTES: "notes",
    names.SUMS: "checksums",
    names.MANIFEST: "manifest",
    names.PROVENANCE: "provenance",
    names.SIGNATURE: "signature",
    names.ATTESTATION: "attestation",
}


def release_section(release: Release, latest: bool) -> Html:
    manifest = release.manifest
    yanked = sum(wheel.file in release.yanked for wheel in manifest.wheels)
    marks = {
        "latest": latest and not manifest.prerelease and yanked < len(manifest.wheels),
        "prerelease": manifest.prerelease,
        "yanked": yanked == len(manifest.wheels),
        "partly yanked": 0 < yanked < len(manifest.wheels),
    }
    count = len(manifest.wheels)
    day = f"{manifest.date[:4]}-{manifest.date[4:6]}-{manifest.date[6:]}"
    summary = tag(
        "summary",
        tag("h3", manifest.tag),
        *(tag("span", mark, class_=f"mark {mark}") for mark, shown in marks.items() if shown),
        tag("span", f"{day} · {count} wheel{'s' * (count != 1)}", class_="quiet"),
    )
    parts = (*_gpu_table(manifest.wheels), *_wheels(release), *_changes(release))
    body = tag("div", *parts, *_provenance(release))
    return tag("details", summary, body, class_="card release", open="" if latest else None)


def _variant(wheel: Wheel) -> str:
    base = f"CUDA {wheel.cuda}" if wheel.cuda else "CPU"
    torch = wheel.compatibility.torch
    return f"{base}, torch {torch}" if torch else base


def _platform(wheel: Wheel) -> str:
    return f"{'macOS' if wheel.flavor == 'macos' else 'Linux'} {wheel.machine}"


def _gpu_table(wheels: Sequence[Wheel]) -> Iterator[Html]:
    coded = [wheel for wheel in wheels if wheel.compatibility.has_device_code]
    if not coded:
        return
    # A job's wheels for several Pythons share a row, while they hold the same code.
    rows = dict.fromkeys(_gpu_row(wheel) for wheel in coded)
    header = (
        tag("th", str(gpu), tag("small", _short_name(gpu)), scope="col", title=GPU_NAMES[gpu])
        for gpu in GPU_NAMES
    )
    table = tag(
        "table",
        tag("thead", tag("tr", tag("th", "Variant", scope="col"), *header)),
        tag("tbody", *rows),
        class_="gpus",
    )
    seen: set[Verdict] = set()
    for wheel in coded:
        seen.update(support.verdict for support in wheel.compatibility.gpus.values())
    legend = (
        tag("span", tag("span", _VERDICTS[verdict], class_=f"verdict {verdict}"), f" {text}")
        for verdict, text in _LEGEND.items()
        if verdict in seen
    )
    yield tag("h4", "GPUs")
    yield tag("div", table, class_="scroll")
    yield tag("p", *legend, class_="legend")


def _short_name(gpu: Capability) -> str:
    """What fits in a column: `RTX 40`, `H100`, `Spark`."""
    models = GPU_NAMES[gpu]
    family = re.search(r"RTX [3-9]\d", models)
    return family[0] if family else models.split(",")[0].split()[-1].strip("()")


def _gpu_row(wheel: Wheel) -> Html:
    cells = []
    for gpu in GPU_NAMES:
        support = wheel.compatibility.gpus.get(gpu, UNSUPPORTED)
        verdict = support.verdict
        note = None
        if support.driver and support.driver != wheel.compatibility.min_driver:
            note = tag("small", f"driver {support.driver.major}")
        word = tag("span", _VERDICTS[verdict], class_=f"verdict {verdict}")
        # A phone has no room for the header, so each cell names its own GPU there.
        named = None if verdict is Verdict.NONE else f"{_short_name(gpu)} ({gpu})"
        cells.append(tag("td", word, note, data_gpu=named))
    needs = tag("small", " · ".join(filter(None, (_platform(wheel), _driver(wheel)))))
    return tag("tr", tag("th", _variant(wheel), needs, scope="row"), *cells)


def _driver(wheel: Wheel) -> str | None:
    driver = wheel.compatibility.min_driver
    return f"driver {spell_driver(driver)}+" if driver else None


def _wheels(release: Release) -> Iterator[Html]:
    yield tag("h4", "Wheels")
    yield tag("ul", *(_wheel(release, each) for each in release.manifest.wheels), class_="wheels")


def _wheel(release: Release, wheel: Wheel) -> Html:
    gpus = dict.fromkeys(test.gpu for test in wheel.tests if test.kind == "gpu-test" and test.gpu)
    facts = (
        _variant(wheel),
        _platform(wheel),
        _driver(wheel),
        f"glibc {wheel.compatibility.glibc}+" if wheel.compatibility.glibc else None,
        gpus and f"tested on {', '.join(filter(None, gpus))}",
        "its GPU test was not run" if wheel.tests_not_run else None,
    )
    sbom = release.urls.get(wheel.file + names.SBOM_SUFFIX)
    yanked = release.yanked.get(wheel.file)
    return tag(
        "li",
        link(f"{release.urls[wheel.file]}#sha256={wheel.sha256}", wheel.file),
        tag("span", in_bytes(wheel.size), class_="size"),
        tag(
            "small",
            " · ".join(each for each in facts if each),
            *((" · ", link(sbom, "SBOM")) if sbom else ()),
        ),
        None if yanked is None else tag("small", f"Yanked: {yanked}".strip(": "), class_="loss"),
        class_=None if yanked is None else "gone",
    )


def _changes(release: Release) -> Iterator[Html]:
    manifest = release.manifest
    if not manifest.previous:
        return
    items = [
        tag("li", tag("code", each.subject), f" {each.text}", class_="loss" if each.loss else None)
        for each in manifest.changes
    ]
    yield tag("h4", f"Changes since {manifest.previous}")
    yield tag("ul", *items) if items else tag("p", "The same GPUs, drivers and requirements.")


def _provenance(release: Release) -> Iterator[Html]:
    manifest = release.manifest
    words: list[str] = ["Built from the recipe ", tag("code", manifest.recipe)]
    if manifest.commit:
        words += [" at commit ", tag("code", manifest.commit[:12])]
        words += [", with changes that were not committed"] if manifest.dirty else []
    if manifest.source.pypi:
        words += [", of ", tag("code", manifest.source.pypi), " from PyPI"]
    if manifest.source.git:
        source = manifest.source.git
        words += [", of ", link(source.url, source.url or "a repository")]
        words += [" at ", tag("code", source.commit[:12])]
    left_out = f" It leaves out {', '.join(manifest.omitted)}." if manifest.omitted else None
    links = [
        link(release.urls[name], text) for name, text in _DOCUMENTS.items() if name in release.urls
    ]
    links += [link(release.page, "release page")] if release.page else []
    yield tag("h4", "Provenance")
    yield tag("p", *words, ".", left_out)
    yield tag("p", *links, class_="links")
