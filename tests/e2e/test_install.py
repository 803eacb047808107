"""`pipeline install`, with the real pip and uv."""

import json
import os
import platform
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest

from pipeline.cli.main import main
from pipeline.release.manifest import MANIFEST, PROVENANCE
from pipeline.release.stores.store import Asset, Contents
from tests.support.candidates import publish, release, serving, wheel, wheel_bytes
from tests.support.command import pipeline
from tests.support.elsewhere import named_wheel
from tests.support.github import READ_TOKEN, GitHub
from tests.support.machines import (
    B200,
    H100,
    add_package,
    add_torch,
    fake_gpus,
    fake_tool,
    make_environment,
)
from tests.support.releases import make_project, store_of
from tests.support.sites import parts, sibling

HERE = {"platform": f"manylinux_2_17_{platform.machine()}"}
BIN = Path(sys.executable).parent


class User:
    """An environment, on a machine with an H100, that can reach no index but a folder of wheels."""

    def __init__(self, folder, installer):
        self.python = folder / "my env/bin/python"
        self.site = make_environment(folder / "my env")
        self.index = folder / "index"
        self.index.mkdir()
        (folder / "tmp").mkdir()
        if installer == "pip":
            (self.site / "pip").symlink_to(Path(find_spec("pip").origin).parent)
        (folder / "uv.toml").write_text(f'no-index = true\nfind-links = ["{self.index}"]\n')
        self.env = fake_gpus(folder / "bin", H100) | {
            "VIRTUAL_ENV": str(folder / "my env"),
            "TMPDIR": str(folder / "tmp"),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(self.index),
            "UV_CONFIG_FILE": str(folder / "uv.toml"),
            "UV_CACHE_DIR": str(folder / "uv"),
        }
        self.env["PATH"] += f"{os.pathsep}{BIN}"

    def install(self, source, *words, name="saxpy", env=None, code=0):
        return pipeline(
            "install", name, "--from", source, *words, env=self.env | (env or {}), code=code
        )

    def choose(self, source, *words, **options):
        return json.loads(self.install(source, "--dry-run", "--json", *words, **options).stdout)

    def run(self, *command, **options):
        return subprocess.check_output(command, env=os.environ | self.env, text=True, **options)

    def has(self):
        return self.run(self.python, "-B", "-c", "import saxpy; print(saxpy.VARIANT)").strip()

    def versions(self):
        return sorted(path.stem for path in self.site.glob("*.dist-info"))

    def stock(self, *wheels):
        for each in wheels:
            (self.index / each.file).write_bytes(wheel_bytes(each))


@pytest.fixture
def user(tmp_path, request):
    return User(tmp_path, getattr(request, "param", "uv"))


both = pytest.mark.parametrize("user", ["pip", "uv"], indirect=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return publish(
        tmp_path_factory.mktemp("it's a site"),
        release("20261226", wheel("night", "13.0", **HERE), prerelease=True),
        release(
            "20261225",
            wheel("cu130", "13.0", "9.0;12.0+PTX", **HERE),
            wheel("cu128", "12.8", "8.0+PTX", **HERE),
            wheel("cpu", **HERE),
        ),
    )


@both
def test_it_installs_the_wheel_for_this_machine(user, site, tmp_path):
    with serving(site) as url:
        done = user.install(url)
    assert user.has() == "cu130"
    assert done.stdout == f"installed saxpy 1.0+cu130 into {tmp_path / 'my env'}\n"
    assert not list((tmp_path / "tmp").glob("pipeline-*"))


@both
def test_the_printed_command_installs_the_same_wheel(user, site):
    document = user.choose(site, "--gpu", "A100", "--driver", "570")
    assert (document["schema"], document["installed"], user.versions()) == (1, False, [])
    assert document["wheel"].startswith("saxpy-1.0+cu128-")
    reasons = {each["wheel"].split("-")[1]: each["reason"] for each in document["rejected"]}
    assert reasons["1.0+cu130"] == "has no code for A100 (8.0)"
    assert len(reasons) == 3
    user.run("sh", "-c", document["command"])
    assert user.has() == "cu128"


def test_the_printed_uv_lines_install_the_same_wheel(user, site, tmp_path):
    head = '[project]\nname = "app"\nversion = "1"\ndependencies = ["saxpy"]\n'
    with serving(site) as url:
        for source in (site, url):
            lines = user.install(source, "--dry-run").stdout.partition("pyproject.toml:\n")[2]
            (tmp_path / "pyproject.toml").write_text(head + lines)
            user.run("uv", "sync", "-q", "--active", "--reinstall", cwd=tmp_path)
            assert user.has() == "cu130"


@both
def test_another_variant_of_the_same_version_is_replaced(user, tmp_path):
    variants = (wheel(*each, stamp="build", **HERE) for each in (["cu130", "13.0"], ["cpu"]))
    site = publish(tmp_path / "site", release("20261225", *variants))
    user.install(site, "--gpu", "none")
    assert user.has() == "cpu"
    user.install(site)
    assert user.has() == "cu130"


@both
@pytest.mark.parametrize("needs", ["wants_new_torch", "nvidia-cublas>=13.5"])
def test_torch_and_its_libraries_are_never_replaced(user, needs, tmp_path):
    add_torch(user.site, "2.10.0+cu130", "13.0", ["nvidia-cublas==13.1"])
    add_package(user.site, "nvidia-cublas", "13.1")
    before = user.versions()
    for name, version, requires in (
        ("torch", "2.11", []),
        ("nvidia_cublas", "13.5", []),
        ("wants_new_torch", "1", ["torch>=2.11"]),
    ):
        user.stock(wheel("x", name=name, version=version, requires=requires, **HERE))
    entry = wheel("cu130", "13.0", requires=[needs], **HERE)
    done = user.install(publish(tmp_path / "site", release("20261225", entry)), code=1)
    assert "a conflict with your torch" in done.stderr
    assert user.versions() == before


@both
def test_an_extension_joins_its_torch_with_its_extras(user, tmp_path):
    add_torch(user.site, "2.10.0+cu130", "13.0")
    user.stock(wheel("x", name="torch", version="2.10.1", **HERE), wheel("x", name="onnx", **HERE))
    extra = {"requires": ["onnx; extra == 'onnx'"], **HERE}
    variants = (wheel(f"torch{each}", "13.0", torch=each, **extra) for each in ("2.10", "2.11"))
    site = publish(tmp_path / "site", release("20261225", *variants))
    document = json.loads(user.install(site, "--json", name="SAXPY[onnx]").stdout)
    assert user.versions() == ["onnx-1.0+x", "saxpy-1.0+torch2.10", "torch-2.10.0+cu130"]
    pinned = tomllib.loads(document["uv"])["tool"]["uv"]["constraint-dependencies"]
    assert (document["installed"], pinned) == (True, ["torch==2.10.0+cu130"])


@both
def test_a_wheel_from_elsewhere_is_installed_and_replaces_its_other_variant(user, tmp_path):
    add_torch(user.site, "2.8.0", "12.8")
    folder = tmp_path / "wheels"
    for label in ("cu12torch2.8cxx11abiTRUE", "cu12torch2.9cxx11abiTRUE", "cputorch2.8"):
        named_wheel(folder, f"saxpy-1.0+{label}", requires=["torch", "einops"])
    named_wheel(folder, "einops-1.0")
    user.install(folder, "--gpu", "none")
    assert user.has() == "saxpy-1.0+cputorch2.8"
    with serving(folder) as url:
        done = user.install(url)
    assert user.has() == "saxpy-1.0+cu12torch2.8cxx11abiTRUE"
    assert user.versions() == ["einops-1.0", "saxpy-1.0", "torch-2.8.0"]
    assert "not checked: your GPU" in done.stderr
    assert not list((tmp_path / "tmp").glob("pipeline-*"))


def test_no_fit_installs_nothing_and_gives_each_reason(user, site, tmp_path):
    old = fake_gpus(tmp_path / "old", H100, B200, driver="535.183.01")
    done = user.install(site, "--json", env=old, code=1)
    document = json.loads(done.stdout)
    assert (document["ok"], document["wheel"], user.versions()) == (False, None, [])
    assert document["rejected"][0]["reason"] == "needs driver 570; you have 535"
    for each in document["rejected"]:
        assert each["wheel"] in done.stderr
        assert all(part in done.stderr for part in each["reason"].split("; and "))
    assert "fix:   update the NVIDIA driver to 570.26 or newer; or give --gpu none" in done.stderr


def test_the_cpu_wheel_is_never_taken_in_silence(user, site, tmp_path):
    done = user.install(site, "--dry-run", env=fake_gpus(tmp_path / "none"))
    assert "warning: this is the CPU wheel" in done.stderr
    broken = fake_tool(tmp_path / "broken", "nvidia-smi", "echo Failed to initialize NVML; exit 9")
    assert "Failed to initialize NVML" in user.install(site, env=broken, code=1).stderr
    assert user.choose(site, "--gpu", "none", env=broken)["version"] == "1.0+cpu"


def test_a_prerelease_or_a_version_can_be_asked_for(user, site):
    assert user.choose(site, "--pre")["version"] == "1.0+night"
    assert user.choose(site, name="saxpy==1.0+cu128")["code"] == "jit"


def test_a_package_of_the_same_source_is_not_sought_elsewhere(user, tmp_path):
    wheels = (wheel("cpu", requires=["core>=1"], **HERE), wheel("cpu", name="core", **HERE))
    site = publish(tmp_path / "site", release("20261225", *wheels))
    assert f"pipeline install 'core>=1' --from {site}" in user.install(site, code=1).stderr
    add_package(user.site, "core", "1.0+cpu")
    assert user.choose(site)["ok"]


def test_a_changed_wheel_is_not_installed(user, tmp_path):
    site = publish(tmp_path / "site", release("20261225", wheel("cpu", **HERE)))
    next(site.rglob("*.whl")).write_bytes(wheel_bytes(wheel("bad", **HERE)))
    assert "is not the file that was released" in user.install(site, code=1).stderr
    assert user.versions() == []


@pytest.mark.parametrize(
    ("name", "words", "code", "said"),
    [
        ("saxpi", [], 1, "did you mean saxpy?"),
        ("saxpy>=2", [], 1, "choose from: 1.0+"),
        ("sax py", [], 2, "no package's name"),
        ("saxpy", ["--gpu", "H10O"], 2, "did you mean H100"),
        ("saxpy", ["--gpu", "none"], 2, "one or the other"),
        ("saxpy", ["--driver", "13.0"], 2, "no driver version"),
    ],
)
def test_a_bad_question_is_told_what_to_change(user, site, name, words, code, said, capsys):
    here = ["--python", str(user.python), "--gpu", "H100", "--driver", "580"]
    assert main(["install", name, "--from", str(site), *here, *words]) == code
    assert said in capsys.readouterr().err


def test_a_private_repository_needs_a_token_which_is_never_shown(user, tmp_path):
    project = make_project(tmp_path / "project", machine=platform.machine())
    project.build()
    with GitHub(private=True) as github:
        project.release(to="github", env=github.env)
        options = {"name": "my-lib", "env": github.env | {"GITHUB_TOKEN": READ_TOKEN}}
        printed = user.install("github:acme/demo", "--dry-run", **options)
        seen, stored = [], github.get_asset

        def storage(request):
            seen.append(request.headers["Authorization"])
            return 302, {"Location": github.url + request.path}

        def get_asset(call, number):
            """GitHub serves a file's bytes from another host."""
            reply = stored(call, number)
            return (
                (302, b"", {"Location": f"{other}/storage/{number}"}) if reply[0] == 302 else reply
            )

        with serving(tmp_path, storage) as other:
            github.get_asset = get_asset
            done = user.install("github:acme/demo", "--json", **options)
        assert set(seen) == {None}
        no_login = fake_tool(tmp_path / "bin", "gh", "exit 1") | {"GITHUB_TOKEN": ""}
        refused = user.install("github:acme/demo", name="my-lib", env=github.env | no_login, code=1)
    assert "cu130" in user.run(user.python, "-c", "import my_lib; print(my_lib.TEXT)")
    assert READ_TOKEN not in printed.stdout + printed.stderr + done.stdout + done.stderr
    assert "TOKEN" in refused.stderr


@pytest.mark.slow
@pytest.mark.parametrize("user", ["uv", "pip"], indirect=True)
def test_the_command_in_the_warning_about_a_sibling_mends_the_environment(user, tmp_path):
    wheels = sibling("13.0", "9.0", **HERE), sibling("12.8", "9.0", **HERE)
    site = publish(tmp_path / "it's here", release("20261225", *wheels))
    user.install(site, name="saxpy-cu12")
    [note] = json.loads(user.install(site, "--json").stdout)["notes"]
    assert user.versions() == ["saxpy_cu12-1.0+cu12", "saxpy_cu13-1.0+cu13"]
    user.run("sh", "-ec", note.partition("run: ")[2])
    assert (user.versions(), user.has()) == (["saxpy_cu13-1.0+cu13"], "cu13")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the wheels are for x86_64")
@pytest.mark.parametrize("user", ["pip", pytest.param("uv", marks=pytest.mark.slow)], indirect=True)
def test_a_whole_set_comes_from_a_private_repository(user):
    manifest = release("20261225", *parts("1", torch=False)).manifest
    assets = [Asset.document(each.file, wheel_bytes(each)) for each in manifest.wheels]
    assets += [Asset.document(MANIFEST, manifest.encode()), Asset.document(PROVENANCE, b"{}")]
    with GitHub(private=True) as github:
        store_of(github).publish(Contents(manifest, tuple(assets), "", "set"), latest=False)
        options = {"name": "trio[torch]", "env": github.env | {"GITHUB_TOKEN": READ_TOKEN}}
        user.install("github:acme/demo", "--gpu", "A100", **options)
    assert user.versions() == ["trio-1.0+any.1", "trio_cu12-1.0+cu128.1", "trio_torch-1.0+cu128.1"]
