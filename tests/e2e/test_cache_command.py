import json
import os

import pytest

from pipeline.cache import scratch_folder
from tests.support.builds import write
from tests.support.command import pipeline


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PIPELINE_CACHE_DIR", str(tmp_path / "cache"))
    files = {
        "packages/torch-0123456789abcdef/lib.so": 4000,
        "packages/cuda-13.0-0123456789abcdef/nvcc": 300,
    }
    files |= {
        "compile/demo/linux-cpu-x86_64/a/b/ab": 20,
        "logs/demo/linux-cpu-x86_64.log": 1,
        "work/thesis/notes.txt": 5,
    }
    root = write(tmp_path / "cache", {name: "x" * size for name, size in files.items()})
    (root / "uv").mkdir()
    os.link(root / "packages/torch-0123456789abcdef/lib.so", root / "uv/lib.so")
    return root


def answer(*words):
    return json.loads(pipeline("cache", *words, "--json").stdout)


def test_it_shows_each_kind_and_counts_a_shared_file_once(cache):
    held = {kind: size for kind, size in answer()["kinds"].items() if size}
    assert held == {"torch": 4000, "cuda": 300, "compile": 20, "logs": 1}
    assert f"4.3 kB in {cache}" in pipeline("cache").stdout


def test_it_removes_the_kinds_that_are_named_or_all_that_is_its_own(cache, tmp_path):
    write(tmp_path, {"elsewhere/file": ""})
    (cache / "compile/demo/linux-cpu-x86_64/link").symlink_to(tmp_path / "elsewhere")
    assert answer("clean", "compile", "logs")["freed"] == 21
    assert "downloads shared" in pipeline("cache", "clean", "torch").stdout
    assert (cache / "packages/cuda-13.0-0123456789abcdef/nvcc").exists()
    assert (answer("clean")["freed"], answer()["size"]) == (4300, 0)
    assert (cache / "work/thesis/notes.txt").exists()
    assert (tmp_path / "elsewhere/file").exists()
    assert "did you mean torch" in pipeline("cache", "clean", "troch", code=2).stderr


def test_it_removes_nothing_while_a_build_runs(cache):
    with scratch_folder("snapshots"):
        assert "a build is using" in pipeline("cache", "clean", code=1).stderr
    assert answer()["size"] == 4321


def test_a_cache_that_is_not_there_is_empty(tmp_path):
    env = {"PIPELINE_CACHE_DIR": str(tmp_path / "none")}
    assert "freed 0 B" in pipeline("cache", "clean", env=env).stdout
