"""Checking a downloaded release: its digests, its provenance and its signature."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey

from pipeline.errors import UsageError
from pipeline.record import file_sha256
from pipeline.release import signing
from pipeline.release.manifest import (
    ATTESTATION,
    MANIFEST,
    PROVENANCE,
    SIGNATURE,
    SUMS,
    Manifest,
    read_document,
    sums_text,
)

_AGAIN = "download it again; if it is still wrong, do not install from this release"
_ABOUT_SIGNATURE = {
    "verified": "signed with the given key",
    "unchecked": "who signed it is unchecked",
    "none": "unsigned",
}


@dataclass(frozen=True)
class Problem:
    rule: str
    path: str
    message: str
    fix: str = _AGAIN
    severity: str = "error"


@dataclass(frozen=True)
class ReleaseCheck:
    folder: Path
    tag: str | None
    wheels: tuple[Path, ...]
    signature: str
    """verified, unchecked, none or failed."""
    findings: tuple[Problem, ...]

    @property
    def ok(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        findings = [asdict(finding) for finding in self.findings]
        return {"ok": self.ok, "tag": self.tag, "signature": self.signature, "findings": findings}

    def text(self) -> str:
        verdict = "failed"
        if self.ok:
            verdict = f"digests and provenance agree; {_ABOUT_SIGNATURE[self.signature]}"
        lines = (f"{f.severity}: {f.path} {f.message}\n  fix:   {f.fix}" for f in self.findings)
        return "\n".join([f"release {self.tag or self.folder}: {verdict}", *lines])


def check_release(folder: Path, key: Path | None = None) -> ReleaseCheck:
    """With `key`, a PEM public key, the release must have been signed by it."""
    if not any((folder / name).is_file() for name in (MANIFEST, SUMS)):
        raise UsageError(
            f"{folder} is no release: it has no {MANIFEST}",
            "give wheels, or one release's folder, such as DEST/releases/TAG",
        )
    trusted = signing.load_public_key(key) if key else None
    digests = {path.name: file_sha256(path) for path in sorted(folder.iterdir()) if path.is_file()}
    findings = [
        Problem("digest", name, "is missing")
        for name in (SUMS, MANIFEST, PROVENANCE)
        if name not in digests
    ]
    if findings:
        return ReleaseCheck(folder, None, (), "failed", tuple(findings))
    listed = _read_sums(folder, findings)
    findings += _compare("digest", SUMS, listed, digests)
    findings += _strays(listed, digests)
    try:
        manifest = Manifest.read(folder / MANIFEST)
    except UsageError as error:
        findings.append(Problem("provenance", MANIFEST, f"is damaged: {error.message}"))
        return ReleaseCheck(folder, None, (), "failed", tuple(findings))
    wheels = {wheel.file: wheel.sha256 for wheel in manifest.wheels}
    findings += _compare("digest", MANIFEST, wheels, digests)
    statement = read_document(folder / PROVENANCE)
    covered = {*listed, *wheels, MANIFEST} - {PROVENANCE, SIGNATURE, ATTESTATION}
    findings += _check_statement("provenance", PROVENANCE, statement, covered, digests)
    signed = [
        *_check_signature(folder, manifest, statement, trusted),
        *_check_attestation(folder, covered, digests),
    ]
    if any(finding.severity == "error" for finding in signed):
        signature = "failed"
    else:
        signature = "verified" if trusted else "unchecked" if signed else "none"
    # One changed file disagrees with every list that names it: the first says enough.
    firsts = {finding.path: finding for finding in reversed(findings)}
    paths = tuple(folder / name for name in wheels if name in digests)
    return ReleaseCheck(folder, manifest.tag, paths, signature, (*firsts.values(), *signed))


def _read_sums(folder: Path, findings: list[Problem]) -> dict[str, str]:
    data = read_document(folder / SUMS)
    lines = re.findall(r"^([0-9a-f]{64})  ([!-~]+)$", data.decode(errors="replace"), re.MULTILINE)
    listed = {name: digest for digest, name in lines}
    if sums_text(listed) != data:
        findings.append(Problem("digest", SUMS, "is not as it was written"))
    return listed


def _compare(
    rule: str, source: str, promised: Mapping[str, str], digests: Mapping[str, str]
) -> Iterator[Problem]:
    for name, digest in promised.items():
        if name not in digests:
            yield Problem(rule, name, "is missing", "download every file of the release")
        elif digests[name] != digest:
            yield Problem(rule, name, f"does not have the digest that {source} gives")


def _strays(listed: Mapping[str, str], digests: Mapping[str, str]) -> Iterator[Problem]:
    for name in digests:
        if name not in listed and name != SUMS and not name.startswith("."):
            ours = name.endswith(".whl") or name in (MANIFEST, PROVENANCE, SIGNATURE, ATTESTATION)
            fix = "nothing vouches for it; remove it"
            yield Problem("digest", name, f"is not in {SUMS}", fix, "error" if ours else "warning")


def _check_statement(
    rule: str, source: str, statement: bytes, needed: set[str], digests: Mapping[str, str]
) -> Iterator[Problem]:
    try:
        subjects = signing.subjects(statement)
    except ValueError as error:
        yield Problem(rule, source, f"is damaged: {error}")
        return
    yield from _compare(rule, source, subjects, digests)
    for name in sorted(needed - subjects.keys()):
        yield Problem(rule, name, f"is not covered by {source}")


def _check_signature(
    folder: Path, manifest: Manifest, statement: bytes, trusted: EllipticCurvePublicKey | None
) -> Iterator[Problem]:
    path = folder / SIGNATURE
    if not path.is_file():
        if trusted or manifest.public_key:
            yield Problem("signature", SIGNATURE, "is missing, so no key has signed this")
        return
    try:
        key = trusted or signing.parse_public_key((manifest.public_key or "").encode())
        if signing.signed_payload(read_document(path), key) != statement:
            raise ValueError(f"it signs something other than {PROVENANCE}")
    except ValueError as error:
        fix = f"check that the key is the publisher's; else {_AGAIN}"
        yield Problem("signature", SIGNATURE, f"fails: {error}", fix if trusted else _AGAIN)
        return
    if not trusted:
        message = "fits the release's own key, which anyone could have made"
        fix = "get the publisher's public key from them, and give --key FILE"
        yield Problem("signature", SIGNATURE, message, fix, "warning")


def _check_attestation(
    folder: Path, covered: set[str], digests: Mapping[str, str]
) -> Iterator[Problem]:
    if ATTESTATION not in digests:
        return
    try:
        attested = signing.signed_payload(read_document(folder / ATTESTATION), None)
    except ValueError as error:
        yield Problem("signature", ATTESTATION, f"fails: {error}")
        return
    yield from _check_statement("signature", ATTESTATION, attested, {*covered, PROVENANCE}, digests)
    message = "fits its certificate; that GitHub issued the certificate is unchecked"
    fix = f"gh attestation verify {PROVENANCE} --bundle {ATTESTATION} --repo OWNER/REPO"
    yield Problem("signature", ATTESTATION, message, fix, "warning")
