"""Whether the wheel is whole."""

from collections.abc import Iterator

from pipeline.gate.findings import Finding, in_bytes, listed
from pipeline.gate.subject import Subject

_REBUILD = "build the wheel again, and change it only with `wheel unpack` and `wheel pack`"


def archive(subject: Subject) -> Iterator[Finding]:
    """Where a zip's two directories disagree, pip and uv install different files, or none."""
    wheel = subject.wheel
    for path, text in (*wheel.archive_faults, *wheel.metadata.faults):
        yield Finding("archive", "error", path, f"{path} {text}", _REBUILD)
    tops = {member.path.partition("/")[0] for member in wheel.members}
    if len(folders := sorted(top for top in tops if top.endswith(".dist-info"))) > 1:
        message = f"the wheel has more than one .dist-info folder: {listed(folders)}"
        yield Finding("archive", "error", folders[-1], message, _REBUILD)
    for member in wheel.members:
        if member.size > max(1 << 28, 200 * member.compressed):
            message = (
                f"{member.path} unpacks from {in_bytes(member.compressed)} to"
                f" {in_bytes(member.size)}, as a decompression bomb does"
            )
            yield Finding("archive", "warning", member.path, message, "see that it belongs there")


def record(subject: Subject) -> Iterator[Finding]:
    """A file patched after packing is refused by strict installers, and by PyPI."""
    wheel, rows = subject.wheel, subject.wheel.metadata.record
    own = f"{wheel.metadata.folder}/RECORD"
    if rows is None:
        yield Finding("record", "error", own, "RECORD is missing or cannot be read", _REBUILD)
        return
    members = {member.path: member for member in wheel.members}
    for path, member in members.items():
        if path in (own, f"{own}.jws", f"{own}.p7s") or member.sha256 is None:
            continue
        digest, size = rows.get(path, ("", ""))
        if path not in rows:
            text = "is not in RECORD"
        elif digest.partition("=")[0] in ("", "md5", "sha1"):
            text = "has no sound hash in RECORD"
        elif digest == f"sha256={member.sha256}":
            message = f"RECORD has the hash of {path} in hex, where installers expect base64"
            yield Finding("record", "warning", path, message, _REBUILD)
            continue
        elif digest.rstrip("=") != member.recorded_hash:
            text = "does not match its hash in RECORD"
        elif size.strip() not in ("", str(member.size)):
            text = f"has {member.size} bytes, and RECORD says {size}"
        else:
            continue
        yield Finding("record", "error", path, f"{path} {text}", _REBUILD)
    for path, (digest, _) in rows.items():
        if path not in members and not path.endswith("/"):
            message = f"{path} is in RECORD, and not in the wheel"
            yield Finding("record", "error" if digest else "warning", path, message, _REBUILD)


def damaged_binary(subject: Subject) -> Iterator[Finding]:
    """What could not be read has passed no other rule."""
    for path, text in subject.wheel.binary_faults:
        message = f"{path.rpartition('/')[2]} cannot be read, so it is unchecked: {text}"
        fix = "build it again; if it is sound and from a new toolkit, update this tool"
        yield Finding("damaged-binary", "error", path, message, fix)


def size(subject: Subject) -> Iterator[Finding]:
    """One more arch takes a wheel past its index's limit, after hours of building."""
    wheel, expect = subject.wheel, subject.expect
    limits = {"its budget": expect.max_size, "its destination's limit": expect.size_limit}
    for name, limit in limits.items():
        if limit is not None and wheel.size > limit:
            largest = max(wheel.members, key=lambda member: member.compressed)
            yield Finding(
                "size",
                "error",
                wheel.file,
                f"the wheel is {in_bytes(wheel.size)}, over {name} of {in_bytes(limit)};"
                f" {largest.path} takes {in_bytes(largest.compressed)}",
                "drop an arch, compile with --compress-mode=size, or require libraries in place of"
                " bundling them",
            )
