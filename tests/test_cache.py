import subprocess
import sys

import pytest

from pipeline.cache import cached_folder

FILL = """
import time
from pipeline.cache import cached_folder

def fill(folder):
    print("filled")
    time.sleep(0.5)
    (folder / "last").touch()

assert (cached_folder("entry", 1, fill) / "last").exists()
"""


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PIPELINE_CACHE_DIR", str(tmp_path))


def test_concurrent_processes_fill_an_entry_only_once():
    workers = [
        subprocess.Popen([sys.executable, "-c", FILL], stdout=subprocess.PIPE) for _ in "abc"
    ]
    assert sorted(worker.communicate()[0] for worker in workers) == [b"", b"", b"filled\n"]
    assert [worker.returncode for worker in workers] == [0, 0, 0]


def test_a_half_filled_entry_is_filled_again():
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached_folder("entry", 1, interrupted)
    folder = cached_folder("entry", 1, lambda folder: (folder / "whole").touch())
    assert [path.name for path in folder.glob("[a-z]*")] == ["whole"]
