"""Whether the wheel has the version and the features that its recipe gives it."""

import re
from collections.abc import Iterator

from packaging.version import Version

from pipeline.gate.findings import Finding, listed
from pipeline.gate.subject import Subject
from pipeline.wheel.features import Evidence


def version(subject: Subject) -> Iterator[Finding]:
    """Yesterday's wheel, or another flavor's, is left in dist/ and published with today's."""
    job, wheel = subject.expect.job, subject.wheel
    if job is None:
        return
    fix = "build it with `pipeline build`, from this recipe and job"
    if job.version and Version(Version(job.version).public) != Version(wheel.version.public):
        message = f"its version is {wheel.version.public}, and the recipe's is {job.version}"
        yield Finding("version", "error", wheel.file, message, fix)
    if job.stamp == "local":
        what, found, form = "local version", wheel.version.local, f"{job.label}.YYYYMMDD"
        pattern = re.escape(job.label) + r"\.\d{8}(\.\d+)?"
    elif job.stamp == "build":
        label = job.label.replace(".", "_")
        what, found, form = "build tag", wheel.build, f"YYYYMMDDNN_{label}"
        pattern = rf"\d{{10}}_{label}"
    else:
        return
    if not re.fullmatch(re.escape(job.stamped) if job.stamped else pattern, found or ""):
        message = f"its {what} is {found or 'missing'}, and should be {job.stamped or form}"
        yield Finding("version", "error", wheel.file, message, fix)


def feature(subject: Subject) -> Iterator[Finding]:
    """CMake does not find OpenCV, turns it off with one line in the log, and the wheel ships."""
    file = subject.wheel.file
    for name, wanted in subject.expect.features.items():
        evidence, proof = subject.expect.evidence[name], subject.proofs[name]
        if evidence.probe and name not in subject.probed:
            message = f"unchecked: {name} is proved by a probe, which needs the wheel installed"
            yield Finding("feature", "warning", file, message, "`pipeline build` runs it")
        elif wanted and not proof:
            message = f"{name} is to be on, and {_lacking(evidence)}"
            fix = f"see in the build's log why it left {name} out; expect.evidence sets the proof"
            yield Finding("feature", "error", file, message, fix)
        elif proof and not wanted:
            message = f"{name} is to be off, and {proof}"
            yield Finding("feature", "error", file, message, f"turn {name} off in this build")


def _lacking(evidence: Evidence) -> str:
    if evidence.probe:
        return f"its probe fails: {evidence.probe}"
    kinds = ("library", "symbol", "file", "requirement", "extra")
    sought = (f"{kind} {found[0]}" for kind in kinds if (found := getattr(evidence, kind)))
    return f"nothing proves it; looked for {listed(sought, 5)}"
