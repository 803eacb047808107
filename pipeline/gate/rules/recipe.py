"""Rules that need a recipe: the wheel must have the version and the features that it specifies."""

import re
from collections.abc import Iterator

from pipeline.formatting import join_names
from pipeline.gate.findings import Finding
from pipeline.gate.subject import Subject
from pipeline.plan.expectation import JobExpectation
from pipeline.versions import public_version
from pipeline.wheel.facts import WheelFacts
from pipeline.wheel.features import Evidence

_BUILD_IT = "build it with `pipeline build`, from this recipe and job"


def version(subject: Subject) -> Iterator[Finding]:
    """Check the wheel's name, version, label and date.

    Otherwise yesterday's wheel, or another flavor's, can stay in dist/ and be published with
    today's wheels.
    """
    job = subject.expect.job
    wheel = subject.wheel
    if job is None:
        return
    if job.distribution and wheel.name != job.distribution:
        message = f"its name is {wheel.name}, but the recipe's distribution is {job.distribution}"
        yield Finding("version", "error", wheel.file, message, _BUILD_IT)
    if job.version and public_version(job.version) != public_version(wheel.version):
        message = f"its version is {wheel.version.public}, but the recipe's is {job.version}"
        yield Finding("version", "error", wheel.file, message, _BUILD_IT)
    yield from _check_stamp(wheel, job)


def _check_stamp(wheel: WheelFacts, job: JobExpectation) -> Iterator[Finding]:
    if job.stamp == "local":
        part = "local version"
        actual = wheel.version.local
        expected = f"{job.label}.YYYYMMDD"
        pattern = re.escape(job.label) + r"\.\d{8}(\.\d+)?"
    elif job.stamp == "label":
        part = "local version"
        actual = wheel.version.local
        expected = job.label
        pattern = re.escape(job.label)
    elif job.stamp == "build":
        label = job.label.replace(".", "_")
        part = "build tag"
        actual = wheel.build
        expected = f"YYYYMMDDNN_{label}"
        pattern = rf"\d{{10}}_{label}"
    else:
        return

    # If the release's date is known, then only that exact stamp is right.
    if job.exact_stamp:
        expected = job.exact_stamp
        pattern = re.escape(job.exact_stamp)
    if not re.fullmatch(pattern, actual or ""):
        message = f"its {part} is {actual or 'missing'}, but should be {expected}"
        yield Finding("version", "error", wheel.file, message, _BUILD_IT)


def feature(subject: Subject) -> Iterator[Finding]:
    """Check that each feature is on or off, as the recipe expects.

    If CMake does not find a library such as OpenCV, it turns that feature off with one line in the
    log. The build succeeds, and the wheel is published without the feature.
    """
    wheel_name = subject.wheel.file
    for name, should_be_on in subject.expect.features.items():
        definition = subject.expect.evidence[name]
        evidence = subject.feature_evidence[name]
        if definition.probe and name not in subject.probe_results:
            message = f"unchecked: {name} has a probe, which needs the wheel to be installed"
            fix = "`pipeline build` runs the probe"
            yield Finding("feature", "warning", wheel_name, message, fix)
        elif should_be_on and not evidence:
            message = f"{name} should be on, but {_describe_missing_evidence(definition)}"
            fix = (
                f"check in the build's log why it left {name} out; expect.evidence sets what to"
                " look for"
            )
            yield Finding("feature", "error", wheel_name, message, fix)
        elif evidence and not should_be_on:
            message = f"{name} should be off, but {evidence}"
            yield Finding("feature", "error", wheel_name, message, f"turn {name} off in this build")


def _describe_missing_evidence(definition: Evidence) -> str:
    if definition.probe:
        return f"its probe fails: {definition.probe}"
    looked_for = []
    for kind in ("library", "symbol", "file", "requirement", "extra"):
        patterns = getattr(definition, kind)
        if patterns:
            looked_for.append(f"{kind} {patterns[0]}")
    return f"nothing proves it; looked for {join_names(looked_for, 5)}"
