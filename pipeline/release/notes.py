"""Write a release's notes in Markdown."""

import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from pipeline.compatibility import UNSUPPORTED, Compatibility
from pipeline.cuda.arch import Capability
from pipeline.cuda.drivers import format_driver
from pipeline.cuda.gpus import describe_gpu
from pipeline.process import try_capture
from pipeline.release.manifest import MANIFEST, Manifest, Wheel
from pipeline.release.pip_command import pip_install_command

MAX_COMMITS = 100
# GitHub allows 125,000 characters. The rest is kept free for the markers of a draft and a yank.
MAX_LENGTH = 100_000
_MAX_COMMIT_LINE = 200


def commits_since(root: Path, previous: str | None, commit: str | None) -> list[str]:
    """List the hash and subject of each commit after `previous`, newest first.

    Return an empty list if the clone at `root` does not have that history.
    """
    if not commit or not re.fullmatch(r"[0-9a-f]+", commit + (previous or "")):
        return []
    revisions = f"{previous}..{commit}" if previous else commit
    # One more than the limit, so that the notes can say that there are more.
    flags = (f"-{MAX_COMMITS + 1}", "--no-show-signature", "--abbrev=12", "--format=%h %s")
    log = try_capture("git", "log", *flags, revisions, "--", cwd=root)
    if not log:
        return []
    valid_text = log.encode(errors="replace").decode()
    return valid_text.split("\n")


def escape_markdown(text: str) -> str:
    """Return the text as one line that cannot become markup, a link or a mention."""
    one_line = " ".join(text.split())
    escaped = re.sub(r"[\\`*_\[\]<>|~&#!$]", r"\\\g<0>", one_line)
    return escaped.replace("@", "@\N{WORD JOINER}")


def render_notes(manifest: Manifest, commits: Sequence[str], site: str | None, store: str) -> str:
    """Return the text of NOTES.md. `site` is the URL of the index, if there is one."""
    sections = (
        _origin_section(manifest),
        _install_section(manifest, site, store),
        _gpu_section(manifest.wheels),
        _changes_section(manifest),
        _commits_section(commits),
    )
    paragraphs = ["\n".join(lines) for lines in sections if lines]
    text = "\n\n".join(paragraphs) + "\n"
    return _truncate(text) if len(text) > MAX_LENGTH else text


def _truncate(text: str) -> str:
    whole_lines = text[:MAX_LENGTH].rpartition("\n")[0]
    ends_in_code_block = whole_lines.count("\n```") % 2 == 1
    if ends_in_code_block:
        whole_lines += "\n```"
    return f"{whole_lines}\n\nThe rest is in `{MANIFEST}`.\n"


def _origin_section(manifest: Manifest) -> list[str]:
    if not manifest.commit:
        lines = ["Built outside any git repository, so it has no commit."]
    elif manifest.dirty:
        lines = [f"Built from {manifest.commit}, **with uncommitted changes**."]
    else:
        lines = [f"Built from {manifest.commit}."]
    if manifest.addition:
        lines.insert(0, f"These wheels are added to {escape_markdown(manifest.tag)}.")
    if manifest.omitted:
        lines.append(f"It leaves out {escape_markdown(', '.join(manifest.omitted))}.")
    return lines


def install_commands(manifest: Manifest, site: str | None, store: str) -> dict[str, list[str]]:
    """Return the commands that install the release, each with the jobs that it installs."""
    jobs_by_command: dict[str, list[str]] = {}
    # A meta package belongs to no channel, and installs no compiled code without an extra.
    for wheel in [each for each in manifest.wheels if not each.is_pure] or manifest.wheels:
        name = wheel.distribution
        # pip merges its indexes. Only a local version keeps it from PyPI's wheel or sdist.
        if site and "+" in wheel.version:
            requirement = f"{name}=={wheel.version}"
            index = f"{site}/{manifest.index_path(wheel)}/"
            arguments = [requirement, "--extra-index-url", index, "--only-binary", name]
            command = pip_install_command(name, arguments, wheel.compatibility)
        else:
            words = ["pipeline", "install", name, "--from", site or store]
            command = shlex.join([*words, "--pre"] if manifest.prerelease else words)
        jobs_by_command.setdefault(command, []).append(wheel.job)
    return jobs_by_command


def _install_section(manifest: Manifest, site: str | None, store: str) -> list[str]:
    lines = ["## Install", "", "```sh"]
    for command, jobs in install_commands(manifest, site, store).items():
        lines.append(f"# {', '.join(dict.fromkeys(jobs))}")
        lines.append(command)
    lines.append("```")
    return lines


def _gpu_section(wheels: Iterable[Wheel]) -> list[str]:
    """Make a table with a row for each GPU, and a column for each job that has device code."""
    wheel_by_job = {wheel.job: wheel for wheel in wheels if wheel.compatibility.has_device_code}
    if not wheel_by_job:
        return []
    columns = [wheel.compatibility for wheel in wheel_by_job.values()]
    gpus: set[Capability] = set()
    for column in columns:
        gpus.update(column.gpus)

    header = ["GPU", *wheel_by_job]
    rows = [header, ["---"] * len(header)]
    for gpu in sorted(gpus):
        verdicts = [_verdict_cell(column, gpu) for column in columns]
        rows.append([describe_gpu(gpu), *verdicts])
    rows.append(["Lowest driver", *map(_lowest_driver_cell, columns)])
    rows.append(["Tested on", *map(_tested_on_cell, wheel_by_job.values())])

    lines = ["## GPUs", ""]
    for row in rows:
        cells = " | ".join(map(escape_markdown, row))
        lines.append(f"| {cells} |")
    return lines


def _verdict_cell(wheel: Compatibility, gpu: Capability) -> str:
    support = wheel.gpus.get(gpu, UNSUPPORTED)
    if support.driver and support.driver != wheel.min_driver:
        return f"{support.verdict}, driver {format_driver(support.driver)}"
    return support.verdict


def _lowest_driver_cell(wheel: Compatibility) -> str:
    return format_driver(wheel.min_driver) if wheel.min_driver else "unknown"


def _tested_on_cell(wheel: Wheel) -> str:
    runs = {f"{test.gpu}, driver {test.driver}" for test in wheel.tests if test.kind == "gpu-test"}
    return "; ".join(sorted(runs)) or "no GPU"


def _changes_section(manifest: Manifest) -> list[str]:
    if not manifest.previous:
        return []
    lines = [f"## Changes since {escape_markdown(manifest.previous)}", ""]
    for change in manifest.changes:
        text = f"{escape_markdown(change.subject)}, {change.kind}: {escape_markdown(change.text)}"
        lines.append(f"- **Lost:** {text}" if change.loss else f"- {text}")
    if not manifest.changes:
        lines.append("The same GPUs, floors, features and requirements.")
    return lines


def _commits_section(commits: Sequence[str]) -> list[str]:
    if not commits:
        return []
    lines = ["## Commits", ""]
    for commit in commits[:MAX_COMMITS]:
        lines.append(f"- {escape_markdown(commit[:_MAX_COMMIT_LINE])}")
    if len(commits) > MAX_COMMITS:
        lines.append("- and earlier ones")
    return lines
