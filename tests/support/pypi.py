"""Two servers on loopback that take uploads as PyPI does: our own, and the real pypiserver."""

import email
import hashlib
import json
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from pipeline.release.pypi.server import parse_file_name
from tests.support.installers import tool

PYPI_TOKEN = "pypi-" + "AgEIcHlwaS5vcmc" * 4
TOKEN_ENV = {"UV_PUBLISH_TOKEN": PYPI_TOKEN}


def settings_for(url, **keys):
    """Return the recipe's `release.pypi` for the server at `url`."""
    return {"upload-url": url, "index-url": f"{url}/simple", **keys}


@dataclass
class FakePyPI:
    """Unlike pypiserver, it tells each file's age, and can fail in the middle of an upload."""

    url: str = ""
    files: dict = field(default_factory=dict)
    """The content and the upload time of each file, in the order of arrival."""
    room: float = float("inf")
    """It refuses a file when it has this many."""

    def add(self, name, content=b"other", days_ago=0):
        self.files[name] = (content, datetime.now(UTC) - timedelta(days=days_ago))

    def page(self, project):
        files = [
            {
                "filename": name,
                "url": f"/files/{name}",
                "hashes": {"sha256": hashlib.sha256(content).hexdigest()},
                "upload-time": f"{uploaded:%Y-%m-%dT%H:%M:%S.%fZ}",
            }
            for name, (content, uploaded) in self.files.items()
            if parse_file_name(name)[0] == project
        ]
        return {"meta": {"api-version": "1.1"}, "name": project, "files": files} if files else None


@contextmanager
def fake_pypi(port=0):
    pypi = FakePyPI()

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def answer(self, status, body=b""):
            self.send_response(status)
            self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            page = pypi.page(self.path.split("/")[2])
            self.answer(200 if page else 404, json.dumps(page).encode())

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
            [file] = [p for p in email.message_from_bytes(head + body).walk() if p.get_filename()]
            if not self.headers["Authorization"]:
                return self.answer(403)
            if len(pypi.files) >= pypi.room or file.get_filename() in pypi.files:
                return self.answer(400, b"refused")
            pypi.add(file.get_filename(), file.get_payload(decode=True))
            return self.answer(200)

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        pypi.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield pypi
        finally:
            server.shutdown()


@contextmanager
def pypiserver(folder):
    """Yield the URL of a pypiserver that keeps its files in `folder`, and takes any login."""
    folder.mkdir()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command, env = tool("pypiserver==2.4.0")
    command += ["run", "-i", "127.0.0.1", "-p", str(port), "-a", ".", "-P", "."]
    command += ["--disable-fallback", "--hash-algo", "sha256", folder]
    with subprocess.Popen(command, env=env) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()
