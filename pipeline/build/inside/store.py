"""Save and load cache entries, in the job's cache folder and in sccache's remote storage."""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import tempfile
import zlib
from io import BytesIO
from pathlib import Path

FAKE_COMPILE_LINE = """\
case " $* " in *" -c "*) exec cp entry.in entry.o 2>/dev/null;; esac"""
"""This shell line makes a compiler script copy `entry.in` to `entry.o` instead of compiling.

sccache stores only the output of a compiler. With this line, that output can be any bytes.
"""


class Store:
    def __init__(self, folder: Path, remote: list[str] | None = None) -> None:
        """`remote` is sccache, followed by a C compiler script that has FAKE_COMPILE_LINE."""
        self._folder = folder
        self._remote = remote

    def load(self, key: str) -> bytes | None:
        """Return the entry's bytes, or None if the entry is missing or damaged."""
        path = self._path(key)
        try:
            if not path.exists():
                downloaded = self._call_remote(key)
                if downloaded:
                    self._write(key, downloaded)
            data = zlib.decompress(path.read_bytes())
        except (OSError, zlib.error):
            return None
        os.utime(path)  # The size limit and the shards go by when an entry was last used.
        return data

    def save(self, key: str, data: bytes) -> None:
        compressed = zlib.compress(data, 1)
        self._write(key, compressed)
        self._call_remote(key, upload=compressed)

    def load_files(self, key: str) -> dict[str, bytes] | None:
        """Return the named files that `save_files` put in an entry."""
        data = self.load(key)
        if data is None:
            return None
        stream = BytesIO(data)
        sizes = json.loads(stream.readline())
        return {name: stream.read(size) for name, size in sizes.items()}

    def save_files(self, key: str, files: dict[str, bytes]) -> None:
        sizes = {name: len(content) for name, content in files.items()}
        self.save(key, b"".join([json.dumps(sizes).encode(), b"\n", *files.values()]))

    def _path(self, key: str) -> Path:
        # sccache uses the same layout, so the size limit and the shards cover both kinds of entry.
        return self._folder / key[0] / key[1] / key

    def _write(self, key: str, compressed: bytes) -> None:
        path = self._path(key)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(compressed)
        partial.replace(path)

    def _call_remote(self, key: str, upload: bytes | None = None) -> bytes | None:
        """Upload an entry through sccache. Without `upload`, download the entry and return it.

        If a download misses, the fake compile fails for lack of `entry.in`. So sccache stores
        nothing, and the result is None.
        """
        if not self._remote:
            return None
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "entry.c").write_text(f'char key[] = "{key}";\n', encoding="utf-8")
            env = dict(os.environ)
            if upload:
                Path(folder, "entry.in").write_bytes(upload)
                env["SCCACHE_RECACHE"] = "1"
            command = [*self._remote, "-c", "entry.c", "-o", "entry.o"]
            result = subprocess.run(command, cwd=folder, env=env, capture_output=True)
            if result.returncode != 0:
                return None
            return Path(folder, "entry.o").read_bytes()


def digest(value: object) -> str:
    """Hash JSON-like data, for use as a key."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
