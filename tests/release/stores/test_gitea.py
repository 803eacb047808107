"""The ordinary path against a server that we did not write."""

import os
import socket
import subprocess
import time

import pytest
import requests

from pipeline.release.check import check_release
from pipeline.release.stores.github.address import Address
from pipeline.release.stores.github.client import Client
from pipeline.release.stores.github.store import GitHubStore
from tests.support.command import git
from tests.support.installers import install
from tests.support.releases import DATE, QUIET, make_project
from tests.support.tools import conda_tool

SETTINGS = """
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[oauth2]
ENABLED = false
[actions]
ENABLED = false
[cron.update_checker]
ENABLED = false
[picture]
DISABLE_GRAVATAR = true
"""


@pytest.fixture
def gitea(tmp_path):
    """The server's address, and a token of its user acme."""
    home = tmp_path / "gitea"
    home.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (home / "app.ini").write_text(SETTINGS.format(port=port))
    command = [conda_tool("gitea=1.25") / "gitea", "-w", home, "-c", home / "app.ini"]
    options = {"env": os.environ | {"HOME": str(home)}, "cwd": home, "text": True}
    url = f"http://127.0.0.1:{port}"
    with (home / "log").open("w") as log:
        server = subprocess.Popen([*command, "web"], stdout=log, stderr=log, **options)
    try:
        while True:
            assert server.poll() is None, (home / "log").read_text()
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        user = ["--username=acme", "--email=acme@example.invalid", "--random-password"]
        user += ["--must-change-password=false", "--access-token"]
        made = subprocess.check_output([*command, "admin", "user", "create", *user], **options)
        yield url, made.split()[-1]
    finally:
        server.terminate()
        server.wait()


def test_release_rerun_index_install_and_check(gitea, tmp_path):
    url, token = gitea
    api, headers = f"{url}/api/v1", {"Authorization": f"token {token}"}
    requests.post(f"{api}/user/repos", json={"name": "demo"}, headers=headers).raise_for_status()
    project = make_project(tmp_path / "project")
    git(project.root, "remote", "add", "origin", f"{url}/acme/demo.git")
    git(
        project.root,
        "-c",
        f"http.extraHeader=Authorization: token {token}",
        "push",
        "origin",
        "main",
    )
    # Gitea takes note of a push a moment after it.
    while requests.get(f"{api}/repos/acme/demo").json()["empty"]:
        time.sleep(0.1)
    env = {"GITHUB_API_URL": api, "GH_TOKEN": token}
    store = GitHubStore(Client(Address(api, "acme", "demo", token), QUIET), QUIET)

    project.build()
    assert f"published demo-{DATE}" in project.release(to="github", env=env).stdout
    assert not project.publish(store)
    tagged = git(project.root, "ls-remote", "origin", f"demo-{DATE}")
    assert tagged.split()[0] == git(project.root, "rev-parse", "HEAD")
    project.build(build=1)
    assert project.publish(store)

    project.run("index", "--from", "github", "--out", tmp_path / "pages", env=env)
    index = f"{(tmp_path / 'pages').as_uri()}/cu130/"
    assert install("uv", index, tmp_path / "target") == f"cu130 {DATE}.1"
    (download := tmp_path / "download").mkdir()
    for name in store.releases()[0].urls:
        store.download(f"demo-{DATE}.1", name, download / name)
    assert check_release(download).ok
