"""A release's notes, in Markdown."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pipeline.compatibility import UNSUPPORTED, Compatibility
from pipeline.cuda.arch import Capability
from pipeline.cuda.drivers import spell_driver
from pipeline.cuda.gpus import describe_gpu
from pipeline.process import try_capture
from pipeline.release.manifest import MANIFEST, Manifest, Wheel

MAX_COMMITS = 100
# GitHub takes 125,000 characters; the rest is for the marks of a draft and of a yank.
MAX_LENGTH = 100_000


def commits_since(root: Path, previous: str | None, commit: str | None) -> list[str]:
    """Hash and subject of each, newest first. Empty where this clone lacks that history."""
    if not commit or not re.fullmatch(r"[0-9a-f]+", commit + (previous or "")):
        return []
    span = f"{previous}..{commit}" if previous else commit
    log = ("log", f"-{MAX_COMMITS + 1}", "--no-show-signature", "--abbrev=12", "--format=%h %s")
    found = try_capture("git", *log, span, "--", cwd=root) or ""
    return found.encode(errors="replace").decode().split("\n") if found else []


def plain(text: str) -> str:
    """Text that Markdown shows as it is: no markup, no link, no mention."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&#!$]", r"\\\g<0>", " ".join(text.split()))
    return escaped.replace("@", "@\N{WORD JOINER}")


def render_notes(manifest: Manifest, commits: Sequence[str], site: str | None, store: str) -> str:
    """`site` is the index's address, where there is one."""
    sections = (
        _origin(manifest),
        _install(manifest, site, store),
        _gpus(manifest.wheels),
        _changes(manifest),
        _commits(commits),
    )
    text = "\n\n".join(filter(None, map("\n".join, sections))) + "\n"
    if len(text) > MAX_LENGTH:
        kept = text[:MAX_LENGTH].rpartition("\n")[0]
        return kept + "\n```" * (kept.count("\n```") % 2) + f"\n\nThe rest is in `{MANIFEST}`.\n"
    return text


def _origin(manifest: Manifest) -> Iterator[str]:
    if not manifest.commit:
        yield "Built outside any git repository, so it has no commit."
    else:
        yield f"Built from {manifest.commit}{', **with uncommitted changes**' * manifest.dirty}."
    if manifest.omitted:
        yield f"It leaves out {plain(', '.join(manifest.omitted))}."


def install_commands(manifest: Manifest, site: str | None, store: str) -> dict[str, list[str]]:
    """Each command, with the jobs whose wheels it installs."""
    commands: dict[str, list[str]] = {}
    for wheel in manifest.wheels:
        # pip pools its indexes, so PyPI's wheel could win over one with no local version.
        if site and "+" in wheel.version:
            index = f"{site}/{manifest.index_path(wheel)}/"
            words = ["pip", "install", f"{wheel.distribution}=={wheel.version}"]
            words += ["--extra-index-url", index]
        else:
            words = ["pipeline", "install", wheel.distribution, "--from", site or store]
            words += ["--pre"] * manifest.prerelease
        commands.setdefault(shlex.join(words), []).append(wheel.job)
    return commands


def _install(manifest: Manifest, site: str | None, store: str) -> Iterator[str]:
    yield from ("## Install", "", "```sh")
    for command, jobs in install_commands(manifest, site, store).items():
        yield from (f"# {', '.join(dict.fromkeys(jobs))}", command)
    yield "```"


def _gpus(wheels: Iterable[Wheel]) -> Iterator[str]:
    jobs = {wheel.job: wheel for wheel in wheels if wheel.compatibility.has_device_code}
    if not jobs:
        return
    columns = [wheel.compatibility for wheel in jobs.values()]
    gpus: set[Capability] = set()
    for column in columns:
        gpus.update(column.gpus)
    rows = [["GPU", *jobs], ["---"] * (len(jobs) + 1)]
    for gpu in sorted(gpus):
        rows.append([describe_gpu(gpu), *(_verdict(column, gpu) for column in columns)])
    rows.append(["Lowest driver", *map(_lowest_driver, columns)])
    rows.append(["Tested on", *map(_tested, jobs.values())])
    yield from ("## GPUs", "")
    yield from (f"| {' | '.join(map(plain, row))} |" for row in rows)


def _verdict(wheel: Compatibility, gpu: Capability) -> str:
    support = wheel.gpus.get(gpu, UNSUPPORTED)
    if support.driver and support.driver != wheel.min_driver:
        return f"{support.verdict}, driver {spell_driver(support.driver)}"
    return support.verdict


def _lowest_driver(wheel: Compatibility) -> str:
    return spell_driver(wheel.min_driver) if wheel.min_driver else "unknown"


def _tested(wheel: Wheel) -> str:
    runs = {f"{test.gpu}, driver {test.driver}" for test in wheel.tests if test.kind == "gpu-test"}
    return "; ".join(sorted(runs)) or "no GPU"


def _changes(manifest: Manifest) -> Iterator[str]:
    if not manifest.previous:
        return
    yield from (f"## Changes since {plain(manifest.previous)}", "")
    for change in manifest.changes:
        text = f"{plain(change.subject)}, {change.kind}: {plain(change.text)}"
        yield f"- **Lost:** {text}" if change.loss else f"- {text}"
    if not manifest.changes:
        yield "The same GPUs, floors, features and requirements."


def _commits(commits: Sequence[str]) -> Iterator[str]:
    if commits:
        yield from ("## Commits", "")
        yield from (f"- {plain(line[:200])}" for line in commits[:MAX_COMMITS])
    if len(commits) > MAX_COMMITS:
        yield "- and earlier ones"
