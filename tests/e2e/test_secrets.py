from pathlib import Path

import pytest

from pipeline.build.cache.folder import sccache_variables
from tests.support.builds import PURE

RECIPE = "source: .\npython: 3.11\nflavors: linux-cpu\n"


def test_a_declared_secret_is_masked_whatever_its_name_or_length(project):
    project.write(PURE)
    project.set_recipe(
        f"{RECIPE}pass-env: [LICENCE_BLOB, PIN]\nworkflow: {{secrets: [LICENCE_BLOB, PIN]}}\n"
        'before-build: echo "seen $LICENCE_BLOB $PIN"\ntest: echo "$LICENCE_BLOB"; exit 1'
    )
    env = {"LICENCE_BLOB": "first-line\n  second-line", "PIN": "q7z9"}
    said = project.run("build", "--verbose", env=env, code=1).stderr
    log = Path(said.rpartition("log:")[2].split()[0]).read_text()
    assert "seen ***" in log
    assert not any(part in said + log for part in ("first-line", "second-line", "q7z9"))


def test_the_build_says_which_variables_it_withholds(project):
    project.write(PURE)
    project.set_recipe(f"{RECIPE}pass-env: [HF_TOKEN]")
    said = project.run("build", env={"MAX_TOKENS": "5", "HF_TOKEN": "x"}).stderr
    (line,) = (line for line in said.splitlines() if "withheld" in line)
    assert "MAX_TOKENS" in line
    assert "pass-env" in line
    assert "HF_TOKEN" not in line


@pytest.mark.parametrize(
    ("variable", "passed"),
    [("SCCACHE_LOG", False), ("SCCACHE_REDIS_ENDPOINT", False), ("SCCACHE_BUCKET", True)],
)
def test_aws_credentials_go_only_to_a_bucket(monkeypatch, variable, passed):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "x")
    monkeypatch.setenv(variable, "x")
    assert ("AWS_SECRET_ACCESS_KEY" in sccache_variables()) == passed


def test_a_compiler_of_the_projects_never_sees_sccaches_credentials(project, tmp_path):
    wrapper = f'#!/bin/sh\nenv >> {tmp_path}/seen\nexec gcc "$@"\n'
    project.write(PURE | {"wrapper/cc": wrapper, "a.c": "int n;"})
    project.set_recipe(
        f"{RECIPE}env: {{CC: {project.root}/wrapper/cc}}\nbefore-build: $CC -c a.c -o a.o"
    )
    # A file of settings may choose a bucket, so sccache does get the credentials.
    (tmp_path / "sccache.toml").touch()
    env = {"SCCACHE_CONF": str(tmp_path / "sccache.toml"), "AWS_SECRET_ACCESS_KEY": "open-sesame"}
    assert project.build(env=env)["compile"]["misses"] == 1
    assert "open-sesame" not in (tmp_path / "seen").read_text()
