"""Build, release, upload and install renamed wheels, sdists and sets of parts."""

import json
import subprocess
import sys
import tarfile

import pytest

from tests.support.builds import PURE, THIS_PYTHON
from tests.support.command import commit_all, pipeline
from tests.support.installers import tool
from tests.support.parts import CORE, PARTS, SET
from tests.support.pypi import TOKEN_ENV, pypiserver, settings_for


def configure(project, **keys):
    recipe = {"source": "src", "python": THIS_PYTHON, "flavors": "linux-cpu"} | keys
    project.set_recipe(json.dumps(recipe))
    project.write({".gitignore": "dist\nsite\n"})
    commit_all(project.root)


def pip_install(folder, index, *arguments):
    """Install into `folder`, and return the names of the .dist-info folders."""
    pip, env = tool("pip==25.3")
    pip += ["install", "--no-cache-dir", "--target", folder, "--index-url", index, *arguments]
    subprocess.run(pip, env=env, check=True)
    return sorted(path.stem for path in folder.glob("*.dist-info"))


def test_a_set_goes_to_a_folder_and_to_pypi(project, tmp_path):
    project.write(SET)
    with pypiserver(tmp_path / "pypi") as url:
        # The binding has no binary, so it gets a plain linux tag and must stay on the index.
        pypi = settings_for(url, wheels={"part": ["meta", "core"]})
        configure(project, parts=PARTS, release={"sdist": True, "pypi": pypi})
        assert "build that first" in project.run("build", "--job", "*-b", code=1).stderr
        project.run("release", "--to", "site", "-y", "--date", "20261225")
        project.run("upload", "--from", "site", "-y", env=TOKEN_ENV)
        from_pypi = pip_install(tmp_path / "a", f"{url}/simple", "duo", "duo-cpu[all]")
    assert from_pypi == ["duo-1.0", "duo_cpu-1.0"]
    uploaded = sorted((tmp_path / "pypi").iterdir())
    assert [path.name for path in uploaded if path.suffix == ".gz"] == [
        "duo-1.0.tar.gz",
        "duo_core-1.0.tar.gz",
    ]

    [release] = project.root.glob("site/releases/*")
    twine, env = tool("twine==7.0.0")
    files = [*release.glob("*.whl"), *release.glob("*.tar.gz")]
    subprocess.run([*twine, "check", "--strict", *files], env=env, check=True)
    from_index = pip_install(tmp_path / "b", (project.root / "site/cpu").as_uri(), "duo[b]")
    assert from_index == ["duo-1.0", "duo_b-1.0+cpu.linux.20261225", "duo_cpu-1.0"]
    check = "import duo_b; assert duo_b.ANSWER == '42'"
    subprocess.run([sys.executable, "-c", check], cwd=tmp_path / "b", check=True)

    manifest = json.loads((release / "manifest.json").read_text())
    assert [(each["project"], each["requires"]) for each in manifest["wheels"]] == [
        (None, ['duo-b==1.0; extra == "b"']),
        ("duo-core", ['duo-cpu[a]; extra == "all"']),
        (None, ["Duo_CPU==1.0"]),
    ]
    pipeline("verify", release)
    (release / "duo_core-1.0.tar.gz").write_bytes(b"")
    assert "duo_core-1.0.tar.gz does not match" in pipeline("verify", release, code=1).stdout


def test_an_sdist_without_a_compiled_header_is_refused_unless_waived(project):
    project.write(CORE)
    keys = {"package-dir": "core", "release": {"sdist": True}}
    configure(project, **keys)
    error = project.run("build", code=1).stderr
    assert "compiled, or has other content there:\n  third_party/answer.h" in error
    assert not project.wheels()

    configure(project, allow={"rule": "sdist", "path": "third_party/*", "reason": "x"}, **keys)
    _, record = project.built()
    assert list(record["sdist"]["compiled"]) == ["core.c"]


@pytest.mark.slow
def test_the_sdist_has_nothing_that_a_hook_made_and_must_have_the_wheels_version(project):
    project.write({f"src/{name}": text for name, text in PURE.items()})
    keys = {"release": {"sdist": True}, "before-all": "touch src/tiny/made.so.txt"}
    configure(project, **keys)
    wheel, record = project.built()
    assert project.member("tiny/made.so.txt") == b""
    with tarfile.open(wheel.with_name(record["sdist"]["file"])) as sdist:
        assert not [name for name in sdist.getnames() if "made" in name]

    configure(project, version="0.6", **keys)
    assert "tiny-0.5.tar.gz has another version" in project.run("build", code=1).stderr


@pytest.mark.slow
def test_a_release_takes_the_sdist_that_has_every_jobs_sources(project):
    setup = """
        import os
        from setuptools import Extension, setup
        kernels = ["gpu.c"] if os.environ["PIPELINE_FLAVOR"] == "linux-cuda" else []
        own = kernels or os.environ.get("ONLY_ON_CPU", "").split()
        core = Extension("duo_core", ["core.c", *own], include_dirs=["third_party"])
        setup(ext_modules=[core], packages=[])
        """
    project.write(SET | {"src/core/setup.py": setup, "src/core/gpu.c": "", "src/core/cpu.c": ""})
    keys = {"package-dir": "core", "release": {"sdist": True}, "expect": {"device-code": False}}
    configure(project, flavors=["linux-cpu", "linux-cuda"], env={"ONLY_ON_CPU": "cpu.c"}, **keys)
    error = project.run("release", "--to", "site", "-y", code=1).stderr
    assert (
        "lacks 1 file that linux-cpu-x86_64 compiled, or has other content there:\n  cpu.c" in error
    )

    configure(project, flavors=["linux-cpu", "linux-cuda"], **keys)
    project.run("release", "--to", "site", "-y")
    with tarfile.open(next(project.root.glob("site/releases/*/*.tar.gz"))) as sdist:
        assert "duo_core-1.0/gpu.c" in sdist.getnames()


@pytest.mark.slow
def test_a_part_that_is_required_must_be_needed(project):
    project.write(SET)
    configure(project, parts=PARTS | {"b": {"package-dir": "b", "distribution": "duo-b"}})
    assert "add core to the needs of b" in project.run("build", "--job", "*-b", code=1).stderr


@pytest.mark.slow
def test_an_added_binding_is_tested_with_the_published_core(project):
    project.write(SET)
    configure(project, parts=PARTS, release={"sdist": True})
    project.run("release", "--to", "site", "-y", "--date", "20261225")
    second = PARTS["b"] | {"distribution": "duo-c", "package-dir": "b"}
    configure(project, parts=PARTS | {"c": second}, release={"sdist": True})
    flags = ["--to", "site", "-y", "--missing", "--out", "dist/new"]
    assert "duo-b and duo-c both install duo_b.py" in project.run("release", *flags, code=1).stderr
    [record] = project.root.glob("dist/new/*/*-c/*.build.json")
    [core] = json.loads(record.read_text())["needs"]
    assert core.startswith("duo_cpu-1.0+cpu.linux.20261225-")


@pytest.mark.slow
def test_the_three_package_example(project, tmp_path):
    project.add_example("trio")
    with pypiserver(tmp_path / "pypi") as url:
        project.edit(project.recipe, "https://test.pypi.org/legacy/", url)
        project.edit(project.recipe, "https://test.pypi.org", url)
        commit_all(project.root)
        project.run("release", "--to", "site", "-y")
        project.run("upload", "--from", "site", "-y", env=TOKEN_ENV)
    uploaded = sorted(path.name.partition("-1.0")[0] for path in (tmp_path / "pypi").iterdir())
    suffixes = ["", "_cu12", "_cu13", "_torch", "_torch"]
    assert uploaded == [f"trio_rmsnorm{suffix}" for suffix in suffixes]


@pytest.mark.slow
def test_an_sdist_that_lacks_the_recipes_patch_is_refused(project):
    project.write(
        {
            "src/pyproject.toml": """
                [build-system]
                requires = ["meson-python", "ninja"]
                build-backend = "mesonpy"
                [project]
                name = "m"
                version = "1.0"
                """,
            "src/meson.build": """
                project('m')
                import('python').find_installation().install_sources('m.py')
                """,
            "src/m.py": "old = 1\n",
            "fix.patch": "--- a/m.py\n+++ b/m.py\n@@ -1 +1 @@\n-old = 1\n+new = 1\n",
        }
    )
    configure(project, patches="fix.patch", release={"sdist": True})
    assert "has m.py as it is in git" in project.run("build", code=1).stderr
