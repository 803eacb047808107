"""Test the index with the real pip and uv, before and after `yank` and `prune`."""

import json
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pipeline.errors import ReleaseError
from pipeline.release.stores.folder import FolderStore
from pipeline.site.write import switching_site, write_site
from tests.support.github import GitHub
from tests.support.installers import install
from tests.support.releases import DATE, QUIET, make_project, snapshot, store_of

FLAVORS = {"linux-cuda": {"cuda": ["12.8", "13.0"]}, "linux-cpu": {}, "macos": {}}


@contextmanager
def serving(folder):
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_newest_wheel_of_the_channel_is_installed(tmp_path, installer):
    project = make_project(tmp_path / "my project", flavors=FLAVORS)
    for build in (2, 10, 11):
        wheels = project.build(build=build)
        project.publish(prerelease=build == 11)
    target = tmp_path / "target"
    with serving(project.site) as (url, asked):
        assert install(installer, f"{url}/cu128/", target) == f"cu128 {DATE}.10"
        assert any(path.endswith(".whl.metadata") for path in asked)
        assert install(installer, f"{url}/pre/cpu/", target) == f"cpu {DATE}.11"

    yanked = {wheel.name.replace(f"{DATE}.11", f"{DATE}.10"): '"bad" <b>' for wheel in wheels}
    FolderStore(project.site, switching_site, QUIET).set_yanked(f"demo-{DATE}.10", yanked)
    index = f"{project.site.as_uri()}/cu130/"
    assert install(installer, index, target) == f"cu130 {DATE}.2"
    assert install(installer, index, target, f"my-lib==1.0+cu130.{DATE}.10") == f"cu130 {DATE}.10"


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_site_links_to_githubs_assets(tmp_path, installer):
    project = make_project(tmp_path / "project", stamp="build")
    with GitHub() as github:
        store = store_of(github)
        for build in (0, 1):
            project.build(build=build)
            project.publish(store)
        write_site(tmp_path / "pages", store.releases(), store.site_url())
        assert not list((tmp_path / "pages").rglob("*.whl"))
        index = f"{(tmp_path / 'pages').as_uri()}/cu130/"
        assert install(installer, index, tmp_path / "target") == f"cu130 {DATE}.1"


def test_index_mends_a_site_or_writes_it_elsewhere(tmp_path):
    project = make_project(tmp_path / "project")
    project.build()
    project.publish()
    page = project.site / "cu130/my-lib/index.html"
    text = page.read_text()
    assert 'data-requires-python="&gt;=3.10"' in text
    page.unlink()
    (project.site / "releases.json").write_text("{")
    project.run("index", "--from", "site")
    assert page.read_text() == text
    project.run("index", "--from", "site", "--out", tmp_path / "else where")
    index = f"{(tmp_path / 'else where').as_uri()}/cpu/"
    assert install("uv", index, tmp_path / "target") == f"cpu {DATE}"


def test_yank_changes_no_published_file_and_can_be_undone(tmp_path):
    project = make_project(tmp_path)
    cuda, _ = project.build()
    project.publish()
    before, files = snapshot(project.site), snapshot(project.site / "releases")
    words = ("yank", f"demo-{DATE}", "--from", "site", "--wheel", "linux-cuda-x86_64-cu130")
    project.run(*words, "--dry-run")
    assert snapshot(project.site) == before
    answer = json.loads(project.run(*words, "--reason", 'a "b" <c>', "-y", "--json").stdout)
    assert answer["yanked"] == {cuda.name: 'a "b" <c>'}
    page = project.site / "cu130/my-lib/index.html"
    assert 'data-yanked="a &quot;b&quot; &lt;c&gt;"' in page.read_text()
    assert "yanked" not in (project.site / "cpu/my-lib/index.html").read_text()
    assert snapshot(project.site / "releases") == files
    project.run(*words, "--undo", "-y")
    assert "yanked" not in page.read_text()


def test_prune_deletes_only_old_prereleases(tmp_path):
    project = make_project(tmp_path, release={"keep-prereleases": 1})
    for build in range(4):
        project.build(build=build)
        project.publish(prerelease=build > 0)
    before = snapshot(project.site)
    answer = json.loads(project.run("prune", "--from", "site", "--dry-run", "--json").stdout)
    assert answer["prereleases"] == [f"demo-{DATE}.2", f"demo-{DATE}.1"]
    assert snapshot(project.site) == before
    project.run("prune", "--from", "site", "--keep", "0", "-y")
    assert [path.name for path in (project.site / "releases").iterdir()] == [f"demo-{DATE}"]
    assert not (project.site / "pre").exists()


def test_yank_and_prune_on_github(tmp_path):
    project = make_project(tmp_path, release={"latest": True})
    with GitHub() as github:
        store = store_of(github)
        github.fault = lambda count, verb, path: "502" if verb == "PATCH" else None
        project.build(date="20260601")
        with pytest.raises(ReleaseError, match="502"):
            project.publish(store)
        github.fault = lambda *_: None
        for build in range(3):
            project.build(build=build)
            project.publish(store, prerelease=build == 2)
        _, first, second, _ = github.releases
        notes, files = second["body"], github.published()

        reason = "--> see {this} <!-- /pipeline:yanked -->"
        words = (f"demo-{DATE}.1", "--from=github", f"--reason={reason}", "-y")
        assert "--index-only" in project.run("yank", *words, env=github.env).stderr
        assert (github.published(), github.latest) == (files, first["id"])
        second["body"] = second["body"].replace("\n", "\r\n")
        assert set(store.releases()[1].yanked.values()) == {reason}
        store.set_yanked(f"demo-{DATE}.1", {})
        assert (second["body"].replace("\r", ""), github.latest) == (notes, first["id"])

        project.run("prune", "--from=github", "--keep=0", "-y", env=github.env)
        assert github.releases == [first, second]
        assert list(github.tags) == [f"demo-{DATE}", f"demo-{DATE}.1"]
