"""Check a downloaded release: its digests, its provenance and its signature."""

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
    document_name,
    find_additions,
    parse_sums,
    read_document,
    sums_text,
)

_DOWNLOAD_AGAIN = "download the file again; if it is still wrong, do not install from this release"
_DOCUMENTS = (SUMS, MANIFEST, PROVENANCE, SIGNATURE, ATTESTATION)

_Rule = Literal["digest", "provenance", "signature"]


class SignatureStatus(StrEnum):
    VERIFIED = "verified"
    """The release was signed with the key that the user gave."""
    UNCHECKED = "unchecked"
    """The signature is valid, but nothing shows who made it."""
    NONE = "none"
    FAILED = "failed"


_WEAKEST_FIRST = (
    SignatureStatus.FAILED,
    SignatureStatus.NONE,
    SignatureStatus.UNCHECKED,
    SignatureStatus.VERIFIED,
)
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
    """Check the release in `folder`, and each addition to it.

    If a PEM public `key` is given, require its signature on all of them.
    """
    paths = sorted(path for path in folder.iterdir() if path.is_file())
    names = [path.name for path in paths]
    numbers = sorted({*find_additions(names, MANIFEST), *find_additions(names, SUMS)})
    if not numbers:
        raise UsageError(
            f"there is no release in {folder}: it has no {MANIFEST}",
            "give wheels, or one release's folder, such as DEST/releases/TAG",
        )
    if len(numbers) > 1 and numbers[0] == 0 and _has_a_persons_checksums(names):
        numbers.remove(0)
    trusted_key = signing.load_public_key(key) if key else None
    digests = {path.name: file_sha256(path) for path in paths}

    parts = [_check_part(folder, number, digests, trusted_key) for number in numbers]
    problems = [problem for part in parts for problem in part.problems]
    signature_problems = [problem for part in parts for problem in part.signature_problems]
    manifests = [part.manifest for part in parts if part.manifest]
    if len(manifests) < len(parts):
        return ReleaseCheck(folder, None, (), SignatureStatus.FAILED, tuple(problems))

    listed = {name for part in parts for name in part.listed}
    problems += _unlisted_files(listed, digests)
    problems += _compare_identities(manifests)
    wheels = [wheel.file for manifest in manifests for wheel in manifest.wheels]
    statuses = {_signature_status(part.signature_problems, bool(trusted_key)) for part in parts}
    return ReleaseCheck(
        folder=folder,
        tag=manifests[0].tag,
        wheels=tuple(folder / name for name in wheels if name in digests),
        signature=next(status for status in _WEAKEST_FIRST if status in statuses),
        findings=(*_first_for_each_file(problems), *signature_problems),
    )


def _has_a_persons_checksums(names: Sequence[str]) -> bool:
    return SUMS in names and MANIFEST not in names and PROVENANCE not in names


@dataclass(frozen=True)
class _PartCheck:
    """The result for the files that a release had from the start, or for one addition."""

    manifest: Manifest | None
    problems: Sequence[Problem]
    signature_problems: Sequence[Problem] = ()
    listed: Sequence[str] = ()


def _check_part(
    folder: Path,
    number: int,
    digests: Mapping[str, str],
    trusted_key: EllipticCurvePublicKey | None,
) -> _PartCheck:
    sums, manifest_file, provenance, *signatures = (document_name(n, number) for n in _DOCUMENTS)
    missing = [name for name in (sums, manifest_file, provenance) if name not in digests]
    if missing:
        return _PartCheck(None, [Problem("digest", name, "is missing") for name in missing])

    sums_data = read_document(folder / sums)
    listed_digests = parse_sums(sums_data)
    problems = []
    if sums_text(listed_digests) != sums_data:
        problems.append(Problem("digest", sums, "has been edited or damaged"))
    problems += _compare_digests("digest", sums, listed_digests, digests)

    try:
        manifest = Manifest.read(folder / manifest_file)
    except UsageError as error:
        problems.append(Problem("provenance", manifest_file, f"is damaged: {error.message}"))
        return _PartCheck(None, problems)
    if manifest.addition != number:
        problems.append(Problem("provenance", manifest_file, "belongs to another addition"))
        return _PartCheck(None, problems)
    built_digests = _built_digests(manifest)
    problems += _compare_digests("digest", manifest_file, built_digests, digests)

    statement = read_document(folder / provenance)
    must_cover = {*listed_digests, *built_digests, manifest_file} - {provenance, *signatures}
    problems += _check_statement("provenance", provenance, statement, must_cover, digests)
    signature_problems = [
        *_check_signature(folder, manifest, statement, trusted_key),
        *_check_attestation(folder, manifest, must_cover | {provenance}, digests),
    ]
    return _PartCheck(manifest, problems, signature_problems, [sums, *listed_digests])


def _built_digests(manifest: Manifest) -> dict[str, str]:
    digests = {sdist.file: sdist.sha256 for sdist in manifest.sdists}
    for wheel in manifest.wheels:
        digests[wheel.file] = wheel.sha256
        if wheel.debug_symbols:
            digests[wheel.symbols_file] = wheel.debug_symbols.sha256
        if wheel.download:
            digests[wheel.download.file] = wheel.download.sha256
        digests |= {copy.file: copy.sha256 for copy in wheel.variants}
    return digests


def _compare_identities(manifests: Sequence[Manifest]) -> Iterator[Problem]:
    first, *additions = manifests
    for addition in additions:
        if (addition.tag, addition.source.project_key) != (first.tag, first.source.project_key):
            message = f"is not for the tag and the source of {first.tag}"
            fix = "keep each release's files in a folder of their own"
            yield Problem("provenance", addition.document(MANIFEST), message, fix)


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


def _compare_digests(
    rule: _Rule, document: str, expected: Mapping[str, str], actual: Mapping[str, str]
) -> Iterator[Problem]:
    """Compare the digests that `document` lists with those of the files."""
    for name, digest in expected.items():
        if name not in actual:
            yield Problem(rule, name, "is missing", "download every file of the release")
        elif actual[name] != digest:
            yield Problem(rule, name, f"does not match its digest in {document}")


def _unlisted_files(listed: set[str], actual: Mapping[str, str]) -> Iterator[Problem]:
    for name in actual:
        if name in listed or name.startswith("."):
            continue
        is_built = name.endswith((".whl", SYMBOLS_SUFFIX))
        matters = is_built or any(find_additions([name], each) for each in _DOCUMENTS[1:])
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
    name = manifest.document(SIGNATURE)
    path = folder / name
    if not path.is_file():
        if trusted_key or manifest.public_key:
            yield Problem("signature", name, "is missing, so the release is not signed")
        return
    try:
        key = trusted_key or signing.parse_public_key((manifest.public_key or "").encode())
        if signing.verify_bundle(read_document(path), key) != provenance:
            raise ValueError(f"it signs something other than {manifest.document(PROVENANCE)}")
    except ValueError as error:
        fix = _DOWNLOAD_AGAIN
        if trusted_key:
            fix = f"check that you have the publisher's key; if you do, {_DOWNLOAD_AGAIN}"
        yield Problem("signature", name, f"is not valid: {error}", fix)
        return
    if not trusted_key:
        message = "matches the key in the release itself, but anyone could have made that key"
        fix = "get the public key from the publisher, and pass it with --key FILE"
        yield Problem("signature", name, message, fix, "warning")


def _check_attestation(
    folder: Path, manifest: Manifest, must_cover: set[str], digests: Mapping[str, str]
) -> Iterator[Problem]:
    name = manifest.document(ATTESTATION)
    if name not in digests:
        return
    try:
        statement = signing.verify_bundle(read_document(folder / name), key=None)
    except ValueError as error:
        yield Problem("signature", name, f"is not valid: {error}")
        return
    yield from _check_statement("signature", name, statement, must_cover, digests)
    message = "matches its certificate, but pipeline does not check that GitHub issued it"
    fix = f"gh attestation verify {manifest.document(PROVENANCE)} --bundle {name} --repo OWNER/REPO"
    yield Problem("signature", name, message, fix, "warning")
