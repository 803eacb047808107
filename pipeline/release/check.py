"""Check a downloaded release: its digests, its provenance and its signature."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey

from pipeline.errors import UsageError
from pipeline.record import SYMBOLS_SUFFIX, file_sha256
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

_DOWNLOAD_AGAIN = "download the file again; if it is still wrong, do not install from this release"
_SUMS_LINE = re.compile(r"^([0-9a-f]{64})  ([!-~]+)$", re.MULTILINE)

_Rule = Literal["digest", "provenance", "signature"]


class SignatureStatus(StrEnum):
    VERIFIED = "verified"
    """The release was signed with the key that the user gave."""
    UNCHECKED = "unchecked"
    """The signature is valid, but nothing shows who made it."""
    NONE = "none"
    FAILED = "failed"


_SIGNATURE_TEXT = {
    SignatureStatus.VERIFIED: "signed with the given key",
    SignatureStatus.UNCHECKED: "signed, but the signer was not checked",
    SignatureStatus.NONE: "unsigned",
}


@dataclass(frozen=True)
class Problem:
    """Something that is wrong with one file of a release."""

    rule: _Rule
    path: str
    message: str
    """The rest of a sentence that starts with `path`."""
    fix: str = _DOWNLOAD_AGAIN
    severity: Literal["error", "warning"] = "error"


@dataclass(frozen=True)
class ReleaseCheck:
    """The result of checking one release's folder."""

    folder: Path
    tag: str | None
    """None if the manifest could not be read."""
    wheels: tuple[Path, ...]
    signature: SignatureStatus
    findings: tuple[Problem, ...]

    @property
    def ok(self) -> bool:
        return not _has_error(self.findings)

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "tag": self.tag,
            "signature": self.signature.value,
            "findings": [asdict(finding) for finding in self.findings],
        }

    def text(self) -> str:
        verdict = "failed"
        if self.ok:
            verdict = f"digests and provenance agree; {_SIGNATURE_TEXT[self.signature]}"
        lines = [f"release {self.tag or self.folder}: {verdict}"]
        for finding in self.findings:
            lines.append(f"{finding.severity}: {finding.path} {finding.message}")
            lines.append(f"  fix:   {finding.fix}")
        return "\n".join(lines)


def check_release(folder: Path, key: Path | None = None) -> ReleaseCheck:
    """Check the release in `folder`. If a PEM public `key` is given, require its signature."""
    if not (folder / MANIFEST).is_file() and not (folder / SUMS).is_file():
        raise UsageError(
            f"there is no release in {folder}: it has no {MANIFEST}",
            "give wheels, or one release's folder, such as DEST/releases/TAG",
        )
    trusted_key = signing.load_public_key(key) if key else None
    digests = {path.name: file_sha256(path) for path in sorted(folder.iterdir()) if path.is_file()}

    missing = [name for name in (SUMS, MANIFEST, PROVENANCE) if name not in digests]
    if missing:
        return _unreadable(folder, [Problem("digest", name, "is missing") for name in missing])

    sums = read_document(folder / SUMS)
    listed_digests = _parse_sums(sums)
    problems = []
    if sums_text(listed_digests) != sums:
        problems.append(Problem("digest", SUMS, "has been edited or damaged"))
    problems += _compare_digests("digest", SUMS, listed_digests, digests)
    problems += _unlisted_files(listed_digests, digests)

    try:
        manifest = Manifest.read(folder / MANIFEST)
    except UsageError as error:
        problems.append(Problem("provenance", MANIFEST, f"is damaged: {error.message}"))
        return _unreadable(folder, problems)
    wheel_digests = {wheel.file: wheel.sha256 for wheel in manifest.wheels}
    built_digests = wheel_digests | _symbols_digests(manifest)
    problems += _compare_digests("digest", MANIFEST, built_digests, digests)

    provenance = read_document(folder / PROVENANCE)
    must_cover = {*listed_digests, *built_digests, MANIFEST} - {PROVENANCE, SIGNATURE, ATTESTATION}
    problems += _check_statement("provenance", PROVENANCE, provenance, must_cover, digests)

    signature_problems = [
        *_check_signature(folder, manifest, provenance, trusted_key),
        *_check_attestation(folder, must_cover | {PROVENANCE}, digests),
    ]
    return ReleaseCheck(
        folder=folder,
        tag=manifest.tag,
        wheels=tuple(folder / name for name in wheel_digests if name in digests),
        signature=_signature_status(signature_problems, has_trusted_key=trusted_key is not None),
        findings=(*_first_for_each_file(problems), *signature_problems),
    )


def _symbols_digests(manifest: Manifest) -> dict[str, str]:
    return {
        wheel.symbols_file: wheel.debug_symbols.sha256
        for wheel in manifest.wheels
        if wheel.debug_symbols
    }


def _unreadable(folder: Path, problems: Sequence[Problem]) -> ReleaseCheck:
    return ReleaseCheck(folder, None, (), SignatureStatus.FAILED, tuple(problems))


def _has_error(problems: Sequence[Problem]) -> bool:
    return any(problem.severity == "error" for problem in problems)


def _first_for_each_file(problems: Sequence[Problem]) -> list[Problem]:
    """Keep each file's first problem. A changed file fails against every list that names it."""
    by_path = {problem.path: problem for problem in reversed(problems)}
    return list(by_path.values())


def _signature_status(problems: Sequence[Problem], has_trusted_key: bool) -> SignatureStatus:
    if _has_error(problems):
        return SignatureStatus.FAILED
    if has_trusted_key:
        return SignatureStatus.VERIFIED
    # A valid signature from an unknown signer always gives a warning.
    return SignatureStatus.UNCHECKED if problems else SignatureStatus.NONE


def _parse_sums(data: bytes) -> dict[str, str]:
    lines = _SUMS_LINE.findall(data.decode(errors="replace"))
    return {name: digest for digest, name in lines}


def _compare_digests(
    rule: _Rule, document: str, expected: Mapping[str, str], actual: Mapping[str, str]
) -> Iterator[Problem]:
    """Compare the digests that `document` lists with those of the files."""
    for name, digest in expected.items():
        if name not in actual:
            yield Problem(rule, name, "is missing", "download every file of the release")
        elif actual[name] != digest:
            yield Problem(rule, name, f"does not match its digest in {document}")


def _unlisted_files(listed: Mapping[str, str], actual: Mapping[str, str]) -> Iterator[Problem]:
    for name in actual:
        if name in listed or name == SUMS or name.startswith("."):
            continue
        is_built = name.endswith((".whl", SYMBOLS_SUFFIX))
        matters = is_built or name in (MANIFEST, PROVENANCE, SIGNATURE, ATTESTATION)
        fix = "remove the file, because it cannot be checked"
        yield Problem("digest", name, f"is not in {SUMS}", fix, "error" if matters else "warning")


def _check_statement(
    rule: _Rule, document: str, statement: bytes, must_cover: set[str], digests: Mapping[str, str]
) -> Iterator[Problem]:
    """Check that the in-toto statement from `document` lists these files with their digests."""
    try:
        stated_digests = signing.statement_digests(statement)
    except ValueError as error:
        yield Problem(rule, document, f"is damaged: {error}")
        return
    yield from _compare_digests(rule, document, stated_digests, digests)
    for name in sorted(must_cover - stated_digests.keys()):
        yield Problem(rule, name, f"is not covered by {document}")


def _check_signature(
    folder: Path, manifest: Manifest, provenance: bytes, trusted_key: EllipticCurvePublicKey | None
) -> Iterator[Problem]:
    path = folder / SIGNATURE
    if not path.is_file():
        if trusted_key or manifest.public_key:
            yield Problem("signature", SIGNATURE, "is missing, so the release is not signed")
        return
    try:
        key = trusted_key or signing.parse_public_key((manifest.public_key or "").encode())
        if signing.verify_bundle(read_document(path), key) != provenance:
            raise ValueError(f"it signs something other than {PROVENANCE}")
    except ValueError as error:
        fix = _DOWNLOAD_AGAIN
        if trusted_key:
            fix = f"check that you have the publisher's key; if you do, {_DOWNLOAD_AGAIN}"
        yield Problem("signature", SIGNATURE, f"is not valid: {error}", fix)
        return
    if not trusted_key:
        message = "matches the key in the release itself, but anyone could have made that key"
        fix = "get the public key from the publisher, and pass it with --key FILE"
        yield Problem("signature", SIGNATURE, message, fix, "warning")


def _check_attestation(
    folder: Path, must_cover: set[str], digests: Mapping[str, str]
) -> Iterator[Problem]:
    if ATTESTATION not in digests:
        return
    try:
        statement = signing.verify_bundle(read_document(folder / ATTESTATION), key=None)
    except ValueError as error:
        yield Problem("signature", ATTESTATION, f"is not valid: {error}")
        return
    yield from _check_statement("signature", ATTESTATION, statement, must_cover, digests)
    message = "matches its certificate, but pipeline does not check that GitHub issued it"
    fix = f"gh attestation verify {PROVENANCE} --bundle {ATTESTATION} --repo OWNER/REPO"
    yield Problem("signature", ATTESTATION, message, fix, "warning")
