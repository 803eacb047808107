"""Sound wheels for the gate's tests, to which each test adds one fault."""

import base64
import hashlib
import zipfile
from pathlib import Path

from packaging.tags import parse_tag


def record_row(name, content):
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(content)}\n"


def pack(
    folder,
    files,
    *,
    tag="py3-none-linux_x86_64",
    name="pkg",
    version="1.0",
    build=None,
    requires=(),
    after=None,
    compression=zipfile.ZIP_DEFLATED,
):
    """`after` replaces members once RECORD is written; None as a content removes the member."""
    info = f"{name}-{version}.dist-info"
    metadata = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    wheel = [*(f"Tag: {each}" for each in parse_tag(tag)), *([f"Build: {build}"] if build else [])]
    files = {
        f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *metadata, ""]),
        f"{info}/WHEEL": "\n".join(["Wheel-Version: 1.0", "Root-Is-Purelib: false", *wheel, ""]),
    } | files
    rows = "".join(record_row(path, _bytes(content)) for path, content in files.items())
    files |= {f"{info}/RECORD": f"{rows}{info}/RECORD,,\n"} | (after or {})
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{'-'.join(filter(None, (name, version, build, tag)))}.whl"
    with zipfile.ZipFile(path, "w", compression, compresslevel=1) as archive:
        for member, content in files.items():
            if content is not None:
                archive.writestr(member, _bytes(content))
    return path


def _bytes(content):
    if isinstance(content, Path):
        return content.read_bytes()
    return content.encode() if isinstance(content, str) else bytes(content)


def found(report, severity="error"):
    """Return the names of the rules that have a finding of this severity."""
    assert severity in ("error", "warning", "note"), "give a severity, not a rule"
    return {finding.rule for finding in report.findings if finding.severity == severity}


def only(report, rule, severity="error"):
    """Return the rule's single finding of this severity. No other rule may have an error."""
    assert found(report) <= {rule}, report.findings
    (finding,) = (
        each for each in report.findings if (each.rule, each.severity) == (rule, severity)
    )
    assert report.ok == (not found(report))
    return finding
