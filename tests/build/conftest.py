import pytest

from pipeline.build.inside.compilers import cache_server
from tests.support.compilers import Compilers


@pytest.fixture
def compilers(tmp_path, monkeypatch):
    monkeypatch.setenv("SCCACHE_SERVER_UDS", "")  # so that it is put back
    made = Compilers(tmp_path)
    with cache_server(made.specs[True], {}):
        yield made
