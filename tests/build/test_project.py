"""Check the warning about a fallback version against the real setuptools-scm."""

import os
import subprocess
import sys

import pytest

from pipeline.build.project import fallback_version_warning
from pipeline.cache import cached_folder
from pipeline.supply.packages import pip_install
from tests.support.builds import write
from tests.support.command import commit_all, git

SCM = '[project]\nname = "p"\ndynamic = ["version"]\n[tool.setuptools_scm]\n'


def warning(folder):
    tools = cached_folder("setuptools-scm", [], lambda to: pip_install(to, "setuptools-scm"))
    command = [sys.executable, "-m", "setuptools_scm"]
    env = os.environ | {"PYTHONPATH": str(tools)}
    version = subprocess.check_output(command, cwd=folder, env=env, text=True).strip()
    return fallback_version_warning(version, folder)


@pytest.mark.parametrize("settings", ["", 'fallback_version = "9.9"'])
def test_each_cause_gets_its_fix(tmp_path, settings):
    full = write(tmp_path / "full", {"pyproject.toml": SCM + settings})
    commit_all(full)
    assert "git fetch --tags" in warning(full)
    git(full, "tag", "v2.0")
    commit_all(full)
    assert warning(full) is None
    git(tmp_path, "clone", "--depth=1", full.as_uri(), "shallow")
    assert "--unshallow" in warning(tmp_path / "shallow")


def test_a_source_with_no_history(tmp_path):
    write(tmp_path, {"pyproject.toml": SCM + 'fallback_version = "0.0.0"'})
    assert "no git history" in warning(tmp_path)


def test_a_young_projects_real_version_is_no_fallback(tmp_path):
    commit_all(write(tmp_path, {"pyproject.toml": SCM}))
    git(tmp_path, "tag", "v0.0.0")
    commit_all(tmp_path)
    assert warning(tmp_path) is None


@pytest.mark.parametrize(
    ("files", "warns"),
    [
        ({"pyproject.toml": '[build-system]\nrequires = ["hatch-vcs"]'}, True),
        ({"setup.py": "setup(use_scm_version=True)"}, True),
        ({"setup.py": "setup(use_scm_version=True)", "PKG-INFO": "Version: 0.1.dev1"}, False),
        ({"setup.py": "# no setuptools_scm\nsetup(version='0.1.dev1')"}, False),
    ],
)
def test_only_a_version_from_git_gets_the_warning(tmp_path, files, warns):
    write(tmp_path, files)
    assert bool(fallback_version_warning("0.1.dev1+cu130.20261225", tmp_path)) == warns
