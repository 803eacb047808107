"""What we keep in a release's text, the one part that GitHub lets change after publishing."""

import base64
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Mapping

from pipeline.release.manifest import MAX_DOCUMENT, Document
from pipeline.release.notes import plain
from pipeline.release.stores.store import Draft

MAX_BODY = 125_000
_CLAIM = re.compile(r"<!-- pipeline:draft (\{.*?\}) -->")
_ROOM_FOR_MARKS = 10_000
_MANIFEST = re.compile(r"<!-- pipeline:manifest ([A-Za-z0-9+/=]+) -->")
_YANK = re.compile(r"<!-- pipeline:yanked (\{.*?\}) -->(?:.*?<!-- /pipeline:yanked -->\s*)?", re.S)


class Claim(Draft):
    """A draft, and the run that is filling it."""

    run: str


class _Yanks(Document):
    reasons: dict[str, list[str]]


def _comment(name: str, document: Document) -> str:
    text = json.dumps(document.model_dump()).replace(">", r"\u003e")
    return f"<!-- pipeline:{name} {text} -->"


def with_claim(notes: str, claim: Claim) -> str:
    return f"{notes}\n{_comment('draft', claim)}"


def read_claim(body: str | None, tag: str) -> Claim | None:
    match = _CLAIM.search(body or "")
    return Claim.parse(match[1], f"the comment in the text of the draft {tag}") if match else None


def with_manifest_copy(notes: str, manifest: bytes) -> str:
    """A listing has the texts of 100 releases, so with this copy it gives their manifests too."""
    packed = base64.b64encode(zlib.compress(manifest, 9)).decode()
    body = f"{notes}\n<!-- pipeline:manifest {packed} -->"
    return body if len(body) <= MAX_BODY - _ROOM_FOR_MARKS else notes


def read_manifest_copy(body: str | None) -> bytes | None:
    match = _MANIFEST.search(body or "")
    try:
        packed = base64.b64decode(match[1]) if match else b""
        return zlib.decompressobj().decompress(packed, MAX_DOCUMENT) or None
    except (ValueError, zlib.error):
        return None


def read_yanked(body: str | None, tag: str) -> dict[str, str]:
    match = _YANK.search(body or "")
    if not match:
        return {}
    reasons = _Yanks.parse(match[1], f"the comment in the text of {tag}").reasons
    return {file: reason for reason, files in reasons.items() for file in files}


def with_yanked(body: str | None, yanked: Mapping[str, str]) -> str:
    rest = _YANK.sub("", body or "")
    if not yanked:
        return rest
    reasons = defaultdict(list)
    for file, reason in yanked.items():
        reasons[reason].append(file)
    lines = [_comment("yanked", _Yanks(reasons=reasons)), ""]
    for reason, files in reasons.items():
        which = plain(", ".join(files)) if len(files) <= 5 else f"{len(files)} wheels"
        lines += [f"> **Yanked:** {which}. {plain(reason)}", ""]
    return "\n".join([*lines, "<!-- /pipeline:yanked -->", "", rest])[:MAX_BODY]
