"""Test `pipeline verify NAME==VERSION` and `pipeline verify URL` against local test indexes."""

import base64
import hashlib
import json
import os
import subprocess
import sys
from urllib.parse import quote

import pytest

from tests.support.candidates import serving
from tests.support.command import pipeline
from tests.support.kernels import RELEASE, cuda_library
from tests.support.wheels import pack

LINUX, MACOS = "cp312-cp312-linux_x86_64", "py3-none-macosx_11_0_arm64"
LOGIN = "Basic " + base64.b64encode(b"me:hunter@2").decode()


def add_wheel(root, version, tag=LINUX, files=None, attributes="", sha256=None):
    """Put a wheel of `my-pkg` into the index at root/simple, and return it."""
    wheel = pack(root / "files", files or {}, name="my_pkg", version=version, tag=tag)
    sha256 = sha256 or hashlib.sha256(wheel.read_bytes()).hexdigest()
    page = root / "simple/my-pkg/index.html"
    page.parent.mkdir(parents=True, exist_ok=True)
    with page.open("a") as file:
        file.write(f'<a href="../../files/{quote(wheel.name)}#sha256={sha256}" {attributes}>x</a>')
    return wheel


@pytest.fixture(autouse=True)
def _no_pip_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith("PIP_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)


@pytest.fixture
def index(tmp_path, monkeypatch):
    with serving(tmp_path) as url:
        monkeypatch.setenv("PIP_INDEX_URL", f"{url}/simple")
        yield url


def verified_files(*words, **options):
    result = pipeline("verify", *words, "--json", **options)
    return [wheel["file"] for wheel in json.loads(result.stdout)["wheels"]]


def test_one_command_says_whether_a_package_runs_on_a_gpu(tmp_path, index):
    new = add_wheel(tmp_path, "1.0+cu130", files={"libk.so": cuda_library(RELEASE)})
    old = add_wheel(tmp_path, "1.0+old", files={"libk.so": cuda_library("80")})
    add_wheel(tmp_path, "1.0", MACOS)
    add_wheel(tmp_path, "2.0")
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    env = {"TMPDIR": str(temporary)}
    result = pipeline("verify", "My_Pkg==1.0", "--gpu", "H100", code=1, env=env)
    rows = [line.split() for line in result.stdout.splitlines() if line.startswith("  my_pkg")]
    assert rows == [[new.name, "native", "passed"], [old.name, "none", "failed"]]
    assert f"fetching {old.name} (2 of 2)" in result.stderr
    assert "leaving out the wheels for macOS" in result.stderr
    assert not list(temporary.iterdir())


@pytest.mark.parametrize(
    "requirement", ["my-pkg==1.0", "my-pkg == 1.*", "my-pkg[gpu]>0", "my-pkg==1.2", "my-pkg>=2.0a1"]
)
def test_the_version_is_the_one_that_pip_takes(tmp_path, index, requirement):
    for version in ("1.0", "1.1", "2.0rc1"):
        add_wheel(tmp_path, version, "py3-none-any")
    add_wheel(tmp_path, "1.2", "py3-none-any", attributes='data-yanked="broken"')
    command = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", tmp_path / "pip"]
    subprocess.run([*command, requirement], check=True, capture_output=True)
    assert verified_files(requirement) == [path.name for path in (tmp_path / "pip").iterdir()]


def test_filters(tmp_path, index):
    tags = (LINUX, "cp311-cp311-linux_x86_64", "cp310-abi3-manylinux_2_28_aarch64", MACOS)
    x86, _, arm, mac = (add_wheel(tmp_path, "1.0", tag).name for tag in tags)
    assert verified_files("my-pkg==1.0", "--python", "3.12") == [arm, x86, mac]
    assert verified_files("my-pkg==1.0", "--python", "3.12", "--platform", "linux") == [arm, x86]
    assert x86 in pipeline("verify", "my-pkg==1.0", "--platform", "windows", code=2).stderr


def test_a_range_takes_the_newest_version_that_the_python_installs(tmp_path, index):
    old = add_wheel(tmp_path, "1.0", "cp311-cp311-linux_x86_64")
    add_wheel(tmp_path, "2.0")
    add_wheel(tmp_path, "3.0", "py3-none-any", attributes='data-requires-python="&gt;=3.13"')
    assert verified_files("my-pkg>0", "--python", "3.11") == [old.name]


def test_pips_config_file_is_followed_and_a_variable_overrides_it(tmp_path, index):
    served = add_wheel(tmp_path, "1.0").name
    on_disk = add_wheel(tmp_path / "disk", "1.0+disk").name
    loose = pack(tmp_path / "loose", {}, name="my_pkg", version="1.0+loose", tag=LINUX).name
    (tmp_path / "pip.conf").write_text(
        f"[global]\nindex-url = {index}/overridden\nfind_links = {tmp_path}/loose\n"
        f"[install]\nextra-index-url =\n  {index}/empty\n  {(tmp_path / 'disk/simple').as_uri()}\n"
        f"  {index}/simple/\n"
    )
    env = {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf")}
    assert set(verified_files("my-pkg==1.0", env=env)) == {served, on_disk, loose}
    assert len(verified_files("my-pkg==1.0", env=env)) == 3
    assert verified_files("my-pkg==1.0", env=env | {"PIP_NO_INDEX": "1"}) == [loose]


def test_an_index_that_answers_in_json(tmp_path, monkeypatch):
    wheel = add_wheel(tmp_path, "1.0")
    file = {"filename": wheel.name, "url": f"/files/{wheel.name}", "hashes": {"sha256": "0" * 64}}
    page = {"meta": {"api-version": "1.0"}, "name": "my-pkg", "files": [file]}
    (tmp_path / "page.json").write_text(json.dumps(page))

    def answer(request):
        return request.path == "/my-pkg/" and (302, {"Location": "/page.json"})

    with serving(tmp_path, answer) as url:
        result = pipeline("verify", "my-pkg==1.0", env={"PIP_INDEX_URL": url}, code=1)
    assert "is not the file that its link describes" in result.stderr


def test_a_url_is_downloaded_and_its_digest_is_checked(tmp_path, index):
    wheel = add_wheel(tmp_path, "1.0+cu130")
    url = f"{index}/files/{quote(wheel.name)}"
    (entry,) = json.loads(pipeline("verify", f"{url}?token=abc", "--json").stdout)["wheels"]
    assert (entry["file"], entry["url"]) == (wheel.name, url)
    assert (
        verified_files(f"my-pkg @ {url}#sha256={entry['sha256']}", wheel.as_uri())
        == [wheel.name] * 2
    )
    assert "its link describes" in pipeline("verify", f"{url}#sha256=00", code=1).stderr
    wheel.write_text("<html>Please log in")
    assert f"{url} gives something that is no" in pipeline("verify", url, code=1).stderr
    assert "404" in pipeline("verify", url.replace("1.0", "2.0"), code=1).stderr
    assert "a wheel's name" in pipeline("verify", f"{index}/simple/", code=2).stderr


def test_a_login_is_used_and_never_shown(tmp_path):
    wheel = add_wheel(tmp_path, "1.0")

    def private(request):
        return request.headers["Authorization"] != LOGIN and (401, {})

    with serving(tmp_path, private) as url:
        with_login = url.replace("//", "//me:hunter%402@")
        env = {"PIP_INDEX_URL": f"{with_login}/simple"}
        runs = [
            pipeline("verify", "my-pkg==1.0", "--json", env=env),
            pipeline("verify", "my-pkg==9", env=env, code=2),
            pipeline("verify", f"{with_login}/files/{wheel.name}"),
            pipeline("verify", f"{with_login}/x-1-py3-none-any.whl?key=hunter", code=1),
        ]
        refused = pipeline("verify", "my-pkg==1.0", env={"PIP_INDEX_URL": f"{url}/simple"}, code=1)
    runs.append(pipeline("verify", f"{with_login}/files/{wheel.name}?key=hunter", code=1))
    assert not any("hunter" in result.stdout + result.stderr for result in runs)
    assert "answers 401" in refused.stderr


def test_a_missing_package_or_version_is_explained(tmp_path, index):
    add_wheel(tmp_path, "1.0")
    assert "with wheels are 1.0" in pipeline("verify", "my-pkg==2", code=2).stderr
    assert f"{index}/simple/other/" in pipeline("verify", "other==1", code=2).stderr
    assert "NAME==VERSION" in pipeline("verify", "my-pkg=1.0", code=2).stderr


def test_a_page_on_the_web_cannot_name_a_local_file(tmp_path, index):
    wheel = add_wheel(tmp_path, "1.0")
    (tmp_path / "simple/my-pkg/index.html").write_text(f'<a href="{wheel.as_uri()}">x</a>')
    assert "found no wheel" in pipeline("verify", "my-pkg==1.0", code=2).stderr
