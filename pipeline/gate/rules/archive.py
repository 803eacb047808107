"""Rules about the wheel file itself: its zip structure, RECORD, unreadable binaries and size."""

import posixpath
from collections.abc import Iterator

from pipeline.formatting import format_size, join_names
from pipeline.gate.findings import Finding
from pipeline.gate.subject import Subject
from pipeline.wheel.facts import Member

_REBUILD = "build the wheel again, and change it only with `wheel unpack` and `wheel pack`"
# A file may be a decompression bomb if it exceeds both this size and this compression ratio.
_BOMB_SIZE = 256 * 1024 * 1024
_BOMB_RATIO = 200


def archive(subject: Subject) -> Iterator[Finding]:
    """Check the zip structure and the metadata files.

    A zip file describes each member twice. If the two descriptions disagree, pip and uv install
    different files, or refuse the wheel.
    """
    wheel = subject.wheel
    for path, problem in (*wheel.archive_faults, *wheel.metadata.faults):
        yield Finding("archive", "error", path, f"{path} {problem}", _REBUILD)

    top_names = {member.path.partition("/")[0] for member in wheel.members}
    dist_infos = sorted(name for name in top_names if name.endswith(".dist-info"))
    if len(dist_infos) > 1:
        message = f"the wheel has more than one .dist-info folder: {join_names(dist_infos)}"
        yield Finding("archive", "error", dist_infos[-1], message, _REBUILD)

    for member in wheel.members:
        if member.size > _BOMB_SIZE and member.size > _BOMB_RATIO * member.compressed:
            message = (
                f"{member.path} unpacks from {format_size(member.compressed)} to"
                f" {format_size(member.size)}, so it may be a decompression bomb"
            )
            fix = "check that this file belongs in the wheel"
            yield Finding("archive", "warning", member.path, message, fix)


def record(subject: Subject) -> Iterator[Finding]:
    """Check that RECORD agrees with the files in the wheel.

    If a file was patched after the wheel was packed, strict installers and PyPI refuse the wheel.
    """
    wheel = subject.wheel
    record_path = f"{wheel.metadata.folder}/RECORD"
    rows = wheel.metadata.record
    if rows is None:
        message = "RECORD is missing or cannot be read"
        yield Finding("record", "error", record_path, message, _REBUILD)
        return

    record_and_signatures = (record_path, f"{record_path}.jws", f"{record_path}.p7s")
    members = {member.path: member for member in wheel.members}
    for path, member in members.items():
        if path in record_and_signatures:
            continue
        if member.sha256 is None:
            continue  # the archive rule reports a file that cannot be read
        if path in rows:
            yield from _check_record_row(member, *rows[path])
        else:
            yield Finding("record", "error", path, f"{path} is not in RECORD", _REBUILD)

    for path, (digest, _) in rows.items():
        if path not in members and not path.endswith("/"):
            message = f"{path} is in RECORD, but not in the wheel"
            yield Finding("record", "error" if digest else "warning", path, message, _REBUILD)


def _check_record_row(member: Member, digest: str, size: str) -> Iterator[Finding]:
    path = member.path
    algorithm = digest.partition("=")[0]
    if algorithm in ("", "md5", "sha1"):
        yield Finding("record", "error", path, f"{path} has no secure hash in RECORD", _REBUILD)
    elif digest == f"sha256={member.sha256}":
        message = f"RECORD has the hash of {path} in hex, but installers expect base64"
        yield Finding("record", "warning", path, message, _REBUILD)
    elif digest.rstrip("=") != member.recorded_hash:
        message = f"{path} does not match its hash in RECORD"
        yield Finding("record", "error", path, message, _REBUILD)
    elif size.strip() not in ("", str(member.size)):
        message = f"{path} has {member.size} bytes, but RECORD says {size}"
        yield Finding("record", "error", path, message, _REBUILD)


def damaged_binary(subject: Subject) -> Iterator[Finding]:
    """Report each binary that cannot be read.

    No other rule can check such a file. Without this rule, a truncated library would pass.
    """
    for path, problem in subject.wheel.binary_faults:
        message = f"{posixpath.basename(path)} cannot be read, so it is unchecked: {problem}"
        fix = "build it again; if the file is valid and comes from a new toolkit, update this tool"
        yield Finding("damaged-binary", "error", path, message, fix)


def size(subject: Subject) -> Iterator[Finding]:
    """Check the wheel's size.

    One more arch can make a wheel too large for its index. The upload then fails after hours of
    building.
    """
    wheel = subject.wheel
    limits = {
        "its budget": subject.expect.max_size,
        "its destination's limit": subject.expect.size_limit,
    }
    for limit_name, limit in limits.items():
        if limit is not None and wheel.size > limit:
            largest = max(wheel.members, key=lambda member: member.compressed)
            message = (
                f"the wheel is {format_size(wheel.size)},"
                f" over {limit_name} of {format_size(limit)};"
                f" {largest.path} takes {format_size(largest.compressed)}"
            )
            fix = (
                "drop an arch, compile with --compress-mode=size, or require libraries instead of"
                " bundling them"
            )
            yield Finding("size", "error", wheel.file, message, fix)
