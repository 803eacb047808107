import json
import os
import subprocess
import sys

import pytest
import yaml

from tests.support.binaries import PLAIN, gcc_library
from tests.support.command import PIPELINE, ROOT, pipeline
from tests.support.kernels import RELEASE, cuda_library, link, unit
from tests.support.wheels import pack


@pytest.fixture
def sound(tmp_path):
    files = {"pkg/libk.so": cuda_library(RELEASE)}
    return pack(tmp_path / "my dist", files, version="1.0+cu13.bw.20261225")


@pytest.fixture
def partial(tmp_path):
    return pack(tmp_path / "bad", {"pkg/libk.so": link(unit(RELEASE), unit("80", "marlin_gemm"))})


def test_the_report_names_gpus_driver_sizes_and_missing_kernels(partial):
    text = pipeline("verify", partial, "--gpu", "rtx 5090", code=1).stdout
    words = " ".join(text.split())
    assert "A100, A30 8.0 native 580.65.06" in words
    assert "H100, H200, GH200 9.0 partial" in words
    assert "lowest driver: 580.65.06" in words
    assert "lowest glibc: 2." in words
    assert "device code: sm_80" in words
    assert "error: libk.so cannot run on RTX 50 (12.0)" in words
    assert "first: ops::marlin_gemm<128>" in words
    assert "allow: {rule: arch-missing" in words
    table = pipeline("verify", partial, "--markdown").stdout
    assert "| H100, H200, GH200 | 9.0 | partial | 580.65.06 | 1 of 2 files: marlin" in table
    assert r"marlin\_gemm\<128\>" in table


def test_several_wheels_end_in_one_table(sound, partial):
    text = pipeline("verify", sound, partial, "--gpu", "A100,H100", code=1).stdout
    assert [line.split() for line in text.splitlines()[-7:]] == [
        ["wheel", "8.0", "9.0", "result"],
        [sound.name, "native", "native", "passed"],
        [partial.name, "native", "partial", "failed"],
        [],
        ["8.0", "A100;", "9.0", "H100"],
        [],
        ["1", "of", "2", "wheels", "failed"],
    ]
    assert "| native | partial |" in pipeline("verify", sound, partial, "--markdown").stdout


def test_errors_with_one_cause_are_printed_once_and_waived_by_file(tmp_path):
    library = gcc_library("libk.so", PLAIN, "-Wl,-z,execstack")
    wheel = pack(tmp_path, {f"pkg/lib{n}.so": library for n in range(3)})
    text = pipeline("verify", wheel, code=1).stdout
    assert text.count("[exec-stack]") == 1
    assert all(f"pkg/lib{n}.so" in text for n in range(3))
    (waiver,) = (line.partition("allow:")[2] for line in text.splitlines() if "allow:" in line)
    recipe = tmp_path / "r.yml"
    recipe.write_text(f"source: .\nstamp: none\nflavors:\n  linux-cpu:\n    allow: [{waiver}]\n")
    assert "3 waived findings" in pipeline("verify", wheel, "--recipe", recipe).stdout


def test_json_covers_each_wheel(sound, partial):
    done = pipeline("verify", sound.parent, partial, "--archs", "8.0 9.0", "--json", code=1)
    document = json.loads(done.stdout)
    assert (document["schema"], document["ok"]) == (1, False)
    assert [(each["file"], each["ok"]) for each in document["wheels"]] == [
        (sound.name, True),
        (partial.name, False),
    ]


def test_a_job_demands_all_that_it_promises(sound, partial, tmp_path):
    recipe = tmp_path / "r.yml"
    recipe.write_text("source: .\nflavors:\n  linux-cuda: {label: cu13.bw}\n  linux-cpu:\n")
    job = ("--recipe", recipe, "--job", "linux-cuda-x86_64-cu130")
    pipeline("verify", sound, *job)
    assert "[version]" in pipeline("verify", partial, *job, code=1).stdout
    assert "linux-cpu-x86_64" in pipeline("verify", sound, *job[:2], code=2).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--gpu", "H1O0"], "did you mean H100"),
        (["--archs", "native"], "depends on the build machine"),
        (["--driver", "13.0"], "no driver version"),
        (["--job", "x"], "no recipe"),
        (["missing-1-py3-none-any.whl"], "not there"),
        (["vllm"], "give vllm==VERSION"),
        (["--platform", "solaris"], "no platform"),
        (["--platform", "aarch64"], "no wheel is for that"),
        (["--python", "2"], "no Python version"),
        (["nowhere/*.whl"], "no file matches"),
    ],
)
def test_a_bad_question(sound, words, message):
    assert message in pipeline("verify", sound, *words, code=2).stderr


def test_a_members_name_stays_text(tmp_path):
    name = "x\n::error::forged\x1b[2J<script>|"
    wheel = pack(tmp_path, {}, after={name: ""})
    summary = tmp_path / "summary"
    done = pipeline("verify", wheel, "--github", env={"GITHUB_STEP_SUMMARY": str(summary)}, code=1)
    assert "\x1b" not in done.stdout + done.stderr
    assert not any(line.lstrip().startswith("::") for line in done.stdout.splitlines())
    assert [line.split("::")[1][:18] for line in done.stderr.splitlines()] == ["error title=record"]
    assert "<script>" not in summary.read_text()


def test_verify_does_not_pay_for_recipes_or_github(sound):
    done = pipeline("verify", sound, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "packaging" in done.stderr
    assert not [
        name for name in ("pydantic", "ghapi", "elftools", "requests") if name in done.stderr
    ]


def test_the_action_annotates_and_keeps_its_inputs_as_text(sound, partial, tmp_path):
    """Its last step, run as a runner would, with this environment as the one that it installs."""
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    install, verify = (step for step in action["runs"]["steps"] if "run" in step)
    assert "${{" not in install["run"] + verify["run"]
    (tmp_path / "cuda-wheel-pipeline").mkdir()
    (tmp_path / "cuda-wheel-pipeline/bin").symlink_to(PIPELINE.parent)
    summary = tmp_path / "summary"

    def run(step, **inputs):
        values = {name: spec.get("default", "") for name, spec in action["inputs"].items()} | inputs
        known = {f"${{{{ inputs.{name} }}}}": value for name, value in values.items()}
        env = {name: known.get(value, sys.executable) for name, value in step["env"].items()}
        env |= {"RUNNER_TEMP": str(tmp_path), "GITHUB_STEP_SUMMARY": str(summary)}
        command = ["bash", "-eo", "pipefail", "-c", step["run"]]
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | env, capture_output=True, text=True
        )

    assert run(verify, wheels="my dist/*.whl\n", gpus="H100\nrtx 5090\n").returncode == 0
    done = run(verify, wheels="my dist/*.whl\nbad", archs="8.0;9.0", driver="580")
    assert done.returncode == 1
    assert "::error title=arch-missing in pkg-1.0-py3" in done.stderr
    assert summary.read_text().count("### ") == 3
    assert run(verify, wheels="bad", archs="$(touch x)").returncode == 2
    assert not (tmp_path / "x").exists()
