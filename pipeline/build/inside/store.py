"""Keep bytes under a key: in the job's folder, and in sccache's remote store if there is one."""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import tempfile
import zlib
from pathlib import Path

COURIER_SCRIPT = """\
case " $* " in *" -c "*) exec cp entry.in entry.o 2>/dev/null;; esac"""
"""sccache stores only what a compiler makes. A compiler with this line makes the entry's bytes."""


class Store:
    def __init__(self, folder: Path, remote: list[str] | None = None) -> None:
        """`remote` is sccache, and a C compiler that starts with COURIER_SCRIPT."""
        self._folder = folder
        self._remote = remote

    def load(self, key: str) -> bytes | None:
        """A damaged entry is a miss."""
        path = self._path(key)
        try:
            if not path.exists() and (fetched := self._through_sccache(key)):
                self._write(key, fetched)
            data = zlib.decompress(path.read_bytes())
        except (OSError, zlib.error):
            return None
        os.utime(path)
        return data

    def save(self, key: str, data: bytes) -> None:
        packed = zlib.compress(data, 1)
        self._write(key, packed)
        self._through_sccache(key, packed)

    def _path(self, key: str) -> Path:
        # Laid out as sccache's own entries are, so that the size limit and shards cover both.
        return self._folder / key[0] / key[1] / key

    def _write(self, key: str, packed: bytes) -> None:
        path = self._path(key)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(packed)
        partial.replace(path)

    def _through_sccache(self, key: str, packed: bytes | None = None) -> bytes | None:
        """Store `packed`, or else fetch. On a miss there is nothing to copy, so nothing is kept."""
        if not self._remote:
            return None
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "entry.c").write_text(f'char key[] = "{key}";\n', encoding="utf-8")
            env = dict(os.environ)
            if packed:
                Path(folder, "entry.in").write_bytes(packed)
                env["SCCACHE_RECACHE"] = "1"
            command = [*self._remote, "-c", "entry.c", "-o", "entry.o"]
            done = subprocess.run(command, cwd=folder, env=env, capture_output=True)
            return None if done.returncode else Path(folder, "entry.o").read_bytes()


def digest(value: object) -> str:
    """A key for JSON-like data."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
