"""Many releases. benchmarks/many_releases.py has the times for 1,000."""

import pytest

from pipeline.errors import UsageError
from pipeline.install import sources
from pipeline.install.sources import open_wheel_source
from pipeline.release import catalog, manifest
from pipeline.release.stores.folder import FolderStore
from pipeline.site.write import switching_site
from tests.support.candidates import many_releases, publish, serving
from tests.support.github import GitHub
from tests.support.releases import QUIET, make_project, store_of


@pytest.fixture
def small_documents(monkeypatch):
    for module in (catalog, manifest, sources):
        monkeypatch.setattr(module, "MAX_DOCUMENT_BYTES", 20_000)


def test_a_catalog_that_outgrows_the_limit_is_split(tmp_path, small_documents):
    releases = many_releases(40)
    site = publish(tmp_path, *releases)
    parts = set(site.glob("releases-*.json"))
    assert max(path.stat().st_size for path in site.glob("releases*.json")) <= 20_000
    with serving(site) as url:
        for place in (str(site), url):
            tags = [candidate.release for candidate in open_wheel_source(place, QUIET).candidates]
            assert tags == [each.manifest.tag for each in reversed(releases)]

    publish(site, *many_releases(41))
    assert parts <= set(site.glob("releases-*.json"))
    parts.pop().unlink()
    with pytest.raises(UsageError, match="is not there"):
        open_wheel_source(str(site), QUIET)
    publish(site, *releases[:2])
    assert [path.name for path in site.glob("releases*.json")] == ["releases.json"]


def test_pruning_writes_the_site_once(tmp_path):
    releases = many_releases(30, prerelease=True)
    writes = []

    def counted_switch(*given):
        writes.append(1)
        return switching_site(*given)

    store = FolderStore(publish(tmp_path, *releases), counted_switch, QUIET)
    store.delete([each.manifest.tag for each in releases[:-2]])
    assert (len(writes), len(store.releases())) == (1, 2)
    assert len(open_wheel_source(str(tmp_path), QUIET).candidates) == 2


@pytest.mark.parametrize("digests", [True, False])
def test_a_private_repository_costs_no_request_for_each_release(tmp_path, monkeypatch, digests):
    project = make_project(tmp_path / "project", flavors="linux-cpu")
    with GitHub(private=True, digests=digests) as github:
        for build in range(3):
            project.build(build=build)
            project.publish(store_of(github))

        def downloads(cache):
            monkeypatch.setenv("PIPELINE_CACHE_DIR", str(tmp_path / cache))
            github.log.clear()
            assert [each.manifest.build for each in store_of(github).releases()] == [2, 1, 0]
            return sum("/releases/assets/" in path for _, path in github.log)

        assert downloads("a new runner") == 0
        # Someone has rewritten one text, and pasted another release's into a second.
        github.releases[0]["body"] = github.releases[2]["body"]
        github.releases[2]["body"] = "by hand"
        assert (downloads("a laptop"), downloads("a laptop")) == (2, 0)
