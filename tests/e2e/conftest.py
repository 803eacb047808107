import pytest

from tests.support.builds import new_project


@pytest.fixture
def project(tmp_path):
    made = new_project(tmp_path / "my project")
    yield made
    made.forget()
