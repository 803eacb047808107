"""The test command must find every test file."""

from fnmatch import fnmatch
from pathlib import Path

TESTS = Path(__file__).parent


def test_pytest_skips_no_folder_that_has_tests(pytestconfig):
    folders = set()
    for file in TESTS.rglob("test_*.py"):
        folders.update(file.relative_to(TESTS).parent.parts)
    assert "build" in folders
    for pattern in pytestconfig.getini("norecursedirs"):
        assert not [folder for folder in folders if fnmatch(folder, pattern)]
