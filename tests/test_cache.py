import subprocess
import sys

import pytest

from pipeline.cache import cached

FILL = """
import time
from pipeline.cache import cached

def fill(folder):
    print("filled")
    time.sleep(0.5)
    (folder / "last").touch()

assert (cached("entry", 1, fill) / "last").exists()
"""


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PIPELINE_CACHE_DIR", str(tmp_path))


def test_processes_that_ask_at_once_share_one_whole_entry():
    askers = [subprocess.Popen([sys.executable, "-c", FILL], stdout=subprocess.PIPE) for _ in "abc"]
    assert sorted(asker.communicate()[0] for asker in askers) == [b"", b"", b"filled\n"]
    assert [asker.returncode for asker in askers] == [0, 0, 0]


def test_a_half_filled_entry_is_filled_again():
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("entry", 1, interrupted)
    folder = cached("entry", 1, lambda folder: (folder / "whole").touch())
    assert [path.name for path in folder.glob("[a-z]*")] == ["whole"]
