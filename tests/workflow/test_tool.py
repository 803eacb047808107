import re
import subprocess
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pipeline.errors import RecipeError
from pipeline.recipe.load import load_recipe
from pipeline.supply.packages import run_uv
from pipeline.workflow.tool import backend_lock, tool_warning
from pipeline.workflow.tool_origin import requirement_from_record
from tests.support.command import ROOT, commit_all, git
from tests.support.workflows import TOOL, text_of, workflow_of, write_recipe

LOCKS = ROOT / "pipeline/workflow/locks"
COMMIT, DIGEST = "a" * 40, "b" * 64


@pytest.mark.parametrize(
    "tool",
    [
        "pipeline",
        "Pipeline==0.1.0",
        "cuda-wheel-pipeline",
        " cuda_wheel.pipeline[dev] >= 0.1",
        "pipeline=0.1",
        "pipeline@latest",
        "cuda-wheel-pipeline 0.1",
        "",
        "-e .",
        "--index-url=https://example.org/simple",
        "./${{ github.head_ref }}",
        "./a\npipeline",
        "git+https://user:hunter2@example.org/a.git",
    ],
)
def test_a_tool_that_could_be_a_strangers_or_leak_is_refused(tmp_path, tool):
    with pytest.raises(RecipeError, match=r"kernels\.yml:2: tool: ") as refusal:
        text_of(write_recipe(tmp_path, tool=tool))
    assert "hunter2" not in refusal.value.message


@pytest.mark.parametrize(
    ("tool", "risk"),
    [
        (".", None),
        ("tools/pipeline", None),
        ("cuda_wheel_pipeline-0.1.0-py3-none-any.whl", None),
        (TOOL, None),
        (f"cuda-wheel-pipeline @ {TOOL}#subdirectory=tool", None),
        (f"https://example.org/a.whl#sha256={DIGEST}", None),
        ("our-own-fork==1.0", None),
        ("our-own-fork>=1.0", "not pinned"),
        ("git+https://example.org/a@main", "not pinned"),
        ("https://example.org/a.whl", "not pinned"),
        (f"git+ssh://git@example.org/a@{COMMIT}", "cannot reach"),
        (f"git+file:///home/me/a@{COMMIT}", "cannot reach"),
        ("/home/me/pipeline", "cannot reach"),
        ("../pipeline", "cannot reach"),
    ],
)
def test_other_tools_are_installed_as_written(tmp_path, tool, risk):
    recipe = write_recipe(tmp_path, tool=tool)
    assert workflow_of(recipe)["env"]["PIPELINE_TOOL"] == tool
    warning = tool_warning(load_recipe(recipe))
    assert risk in warning if risk else warning is None


def test_without_a_tool_the_install_step_says_so_and_stops(tmp_path):
    steps = workflow_of(write_recipe(tmp_path, tool=None))["jobs"]["plan"]["steps"]
    done = subprocess.run(["bash", "-ec", steps[1]["run"]], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stdout.startswith("::error::The recipe has no tool. Add 'tool: git+https://")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://example.org/a.git", "git+https://example.org/a.git"),
        ("https://me:token@example.org/a.git", "git+https://example.org/a.git"),
        ("ssh://git@example.org:22/me/a.git", "git+https://example.org/me/a.git"),
    ],
)
def test_origin_of_an_install_from_git(url, expected):
    record = {"url": url, "vcs_info": {"vcs": "git", "commit_id": COMMIT}, "subdirectory": "b"}
    assert requirement_from_record(record) == f"{expected}@{COMMIT}#subdirectory=b"


def test_origin_of_an_install_from_a_wheel():
    record = {"url": "https://example.org/a.whl", "archive_info": {"hashes": {"sha256": DIGEST}}}
    assert requirement_from_record(record) == f"https://example.org/a.whl#sha256={DIGEST}"


def test_a_clone_stands_for_its_remote_once_that_has_the_commit(tmp_path):
    clone = tmp_path / "my clone"
    (clone / "tool").mkdir(parents=True)
    (clone / "tool/pyproject.toml").touch()
    commit = commit_all(clone)
    git(clone, "remote", "add", "origin", "git@example.org:me/a.git")
    record = {"url": (clone / "tool").as_uri(), "dir_info": {"editable": True}}
    assert requirement_from_record(record) == f"git+{clone.as_uri()}@{commit}#subdirectory=tool"
    git(clone, "update-ref", "refs/remotes/origin/main", commit)
    assert (
        requirement_from_record(record)
        == f"git+https://example.org/me/a.git@{commit}#subdirectory=tool"
    )

    (clone / "unpacked").mkdir()
    (clone / "unpacked/pyproject.toml").touch()
    url = (clone / "unpacked").as_uri()
    assert requirement_from_record({"url": url, "dir_info": {}}) == url


def pins(text):
    """Return a lock's versions. Each line must be a version with hashes, not an index or URL."""
    line = r"([\w.-]+)==(\S+)(?: ; [^\\\n]+?)?(?: (?:\\\n +)?--hash=sha256:[0-9a-f]{64})+\n"
    assert re.fullmatch(f"(?:{line})+", text)
    return dict(re.findall(line, text))


def test_the_locks_match_pyproject():
    """When this fails, run scripts/lock."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    locks = {
        (LOCKS / "dependencies.txt").read_text(): project["project"]["dependencies"],
        backend_lock(): project["build-system"]["requires"],
    }
    for lock, requirements in locks.items():
        locked = pins(lock)
        for each in map(Requirement, requirements):
            assert locked[canonicalize_name(each.name)] in each.specifier


def test_the_lock_of_scripts_setup_is_complete():
    """When this fails, run scripts/lock."""
    lock = ROOT / "scripts/versions.txt"
    locked = set(re.findall(r"^([\w.-]+)==(\S+)", lock.read_text(), re.M))
    flags = ["--extra", "dev", "--universal", "--python-version", "3.11", "--no-header"]
    needed = run_uv("pip", "compile", ROOT / "pyproject.toml", "-c", lock, *flags)
    assert set(re.findall(r"^([\w.-]+)==(\S+)", needed, re.M)) <= locked
    assert pins(backend_lock()).items() <= locked


@pytest.mark.parametrize("platform", ["x86_64-manylinux_2_28", "aarch64-manylinux_2_28", "macos"])
def test_the_lock_is_complete_with_wheels_alone_for_each_runner(platform):
    lock = LOCKS / "dependencies.txt"
    flags = ["--python-platform", platform, "--python-version", "3.12", "--only-binary", ":all:"]
    needed = run_uv("pip", "compile", ROOT / "pyproject.toml", "-c", lock, "--no-header", *flags)
    versions = dict(re.findall(r"^([\w.-]+)==(\S+)", needed, re.M))
    assert "cibuildwheel" in versions
    assert versions.items() <= pins(lock.read_text()).items()
