"""Running a generated workflow with act, on this machine and with no network but loopback.

act reaches for a public address as it starts, so it only ever runs in a network namespace of its
own. The loopback GitHub must be in there too: `Runs.start` runs this module there as a script.
"""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml
from uv import find_uv_bin

from pipeline.cache import cache_dir
from pipeline.plan.axes import PythonVersion
from pipeline.process import capture
from pipeline.supply.pythons import find_python
from pipeline.workflow.actions import PINS
from tests.support import github_schema, stand_in_actions
from tests.support.command import ROOT, commit_all, git, pipeline
from tests.support.github import TOKEN, GitHub
from tests.support.pypi import fake_pypi
from tests.support.tools import conda_tool

_PYPI_PORT = 8417  # The namespace is empty, so any port is free.
PYPI_URL = f"http://127.0.0.1:{_PYPI_PORT}"
# The job's name is in the GPU's, so that a record shows which job wrote it.
_NVIDIA_SMI = '#!/bin/sh\necho "GPU of $GITHUB_JOB, 12.0, 580.95.05, GPU-0"\n'


@dataclass(frozen=True)
class Run:
    results: dict
    """By the name of each job that ran, `success` or `failure`."""
    logs: dict
    summaries: dict
    published: dict
    """As `GitHub.published`, with what earlier runs published."""
    prereleases: list
    writes: list
    branches: dict
    text: str


class Runs:
    """A repository that holds a project and this tool, and the runs of the project's workflow."""

    def __init__(self, project, folder, *, gpu=False):
        self.project, self.state = project, folder
        self.variables = {}
        """The repository's variables."""
        self.settings = {}
        """Attributes to set on the loopback GitHub."""
        self.edits_a_workflow = False
        """Whether the default branch's workflows change as soon as the run has made a branch."""
        self.workflow = project.root / f".github/workflows/{project.name}.yml"
        skip = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / "pipeline", project.root / "pipeline", ignore=skip)
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, project.root)

        (folder / "uv").mkdir(parents=True)
        (folder / "uv/uv").symlink_to(find_uv_bin())
        (folder / "uv/python3.12").symlink_to(find_python(PythonVersion(12)))
        if gpu:
            (folder / "uv/nvidia-smi").write_text(_NVIDIA_SMI)
            (folder / "uv/nvidia-smi").chmod(0o755)
        (folder / "home/.cache").mkdir(parents=True)
        (folder / "home/.cache/cuda-wheel-pipeline").symlink_to(cache_dir())
        self.env = os.environ | {
            "PIPELINE_CACHE_DIR": str(cache_dir()),
            "UV_CACHE_DIR": str(cache_dir() / "uv"),
            "STAND_IN_STATE": str(folder),
            "STAND_IN_REPOSITORY": str(project.root),
        }

    def commit(self):
        pipeline("gen-matrix", self.project.recipe)
        return commit_all(self.project.root)

    def fill_caches(self, *flags):
        """Install the tool as the workflow does, and build once, while there is a network."""
        workflow = yaml.safe_load(self.workflow.read_text())
        steps = workflow["jobs"]["plan"]["steps"]
        install = next(step["run"] for step in steps if step.get("name") == "Install pipeline")
        env = self.env | workflow["env"] | {"RUNNER_TEMP": str(self.state / "online")}
        env |= {"PATH": f"{self.state / 'uv'}:{env['PATH']}", "GITHUB_PATH": os.devnull}
        shutil.rmtree(self.state / "online", ignore_errors=True)
        capture("bash", "-ec", install, cwd=self.project.root, env=env)
        tool, out = self.state / "online/tool/pipeline", self.state / "online/dist"
        self.project.run("build", "--out", out, *flags, executable=tool, env=self.env)
        self.project.forget()
        github_schema.reply_schema("GET", "/repos/{owner}/{repo}", 200)

    def start(self, event, ref="refs/heads/main", **inputs):
        shutil.rmtree(self.state / "artifacts", ignore_errors=True)
        # An event's payload has every input as text.
        inputs = {name.replace("_", "-"): str(value).lower() for name, value in inputs.items()}
        payload = {"ref": ref, "after": git(self.project.root, "rev-parse", "HEAD")}
        (self.state / "event.json").write_text(json.dumps(payload | {"inputs": inputs}))
        (self.state / "settings").write_bytes(pickle.dumps((self.settings, self.edits_a_workflow)))
        # Legs that ran at once would share this machine's cache, as real runners do not.
        text = self.workflow.read_text()
        one_at_a_time = text.replace("fail-fast: false", "fail-fast: false\n      max-parallel: 1")
        (self.state / "workflow.yml").write_text(one_at_a_time)
        labels = {
            word for each in re.findall(r"runner: \[(.*?)\]", text) for word in each.split(", ")
        }
        act = [
            *(conda_tool("act==0.2.87") / "act", event, "--json", "--no-skip-checkout"),
            *("-W", self.state / "workflow.yml", "-e", self.state / "event.json"),
            *("-C", self.project.root, "--concurrent-jobs", "1", "-s", f"GITHUB_TOKEN={TOKEN}"),
            *("--no-cache-server", "--artifact-server-addr", "127.0.0.1"),
            *("--container-daemon-socket", "-", "--env", f"GITHUB_REF={ref}"),
            *(f"--platform={label}=-self-hosted" for label in {*labels, "ubuntu-24.04"}),
            *(f"--var={name}={value}" for name, value in self.variables.items()),
            *self._stand_ins(),
        ]
        env = self.env | {"ACT_DISABLE_VERSION_CHECK": "1", "UV_OFFLINE": "1"}
        env |= {"NO_COLOR": "1", "UV_NO_PROGRESS": "1", "PYTHONDONTWRITEBYTECODE": ""}
        env |= {"HOME": str(self.state / "home"), "XDG_CACHE_HOME": str(self.state / "home/.cache")}
        env |= {"XDG_CONFIG_HOME": str(self.state / "home/.config")}
        inside = [
            "sh",
            "-c",
            'ip link set lo up && exec "$@"',
            "sh",
            sys.executable,
            "-m",
            __name__,
        ]
        done = subprocess.run(
            ["unshare", "-n", *inside, *act], cwd=ROOT, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return _read(done.stdout + done.stderr, *pickle.loads((self.state / "github").read_bytes()))

    def _stand_ins(self):
        for action, inputs in stand_in_actions.INPUTS.items():
            given = {f"STAND_IN_{n}": f"${{{{ inputs.{name} }}}}" for n, name in enumerate(inputs)}
            run = f"'{sys.executable}' -I '{stand_in_actions.__file__}' {action}"
            description = {
                "name": action,
                "inputs": {name: {"default": ""} for name in inputs},
                "outputs": {
                    name: {"value": f"${{{{ steps.it.outputs.{name} }}}}"}
                    for name in stand_in_actions.OUTPUTS
                },
                "runs": {
                    "using": "composite",
                    "steps": [{"id": "it", "shell": "bash", "env": given, "run": run}],
                },
            }
            (self.state / "actions" / action).mkdir(parents=True, exist_ok=True)
            (self.state / "actions" / action / "action.yml").write_text(json.dumps(description))
        return [
            f"--local-repository={action}@{commit}={self.state / 'actions' / action}"
            for action, (commit, _) in PINS.items()
        ]


def _read(output, releases, tags, published, writes, branches):
    results, logs, summaries, text = {}, {}, {}, []
    for line in output.splitlines():
        entry = json.loads(line) if line.startswith("{") else {"msg": line}
        matrix = entry.get("matrix") or {}
        job = " ".join(str(part) for part in (entry.get("jobID"), matrix.get("shard")) if part)
        message = entry["msg"].rstrip("\n")
        if not message.startswith(("LocalRepositoryCache", " + ")):
            text.append(f"[{job}] {message}")
        logs[job] = f"{logs.get(job, '')}{message}\n"
        if entry.get("command") == "summary":
            summaries[job] = summaries.get(job, "") + entry["content"]
        if entry.get("jobResult") in ("success", "failure"):
            results[job] = entry["jobResult"]
    prereleases = [release["tag_name"] for release in releases if release["prerelease"]]
    return Run(results, logs, summaries, published, prereleases, writes, branches, "\n".join(text))


def _serve_and_run(act):
    state = Path(os.environ["STAND_IN_STATE"])
    saved = state / "github"
    settings, edits_a_workflow = pickle.loads((state / "settings").read_bytes())
    with GitHub() as github, fake_pypi(_PYPI_PORT) as pypi:
        for path in state.glob("pypi/*"):
            pypi.add(path.name, path.read_bytes())
        vars(github).update(settings, site=state / "pages")
        if edits_a_workflow:
            github.watch = lambda: github.workflow_commits.update(github.branches.values())
        if saved.exists():
            github.releases, github.tags, *_ = pickle.loads(saved.read_bytes())
            taken = [each["id"] for one in github.releases for each in (one, *one["assets"])]
            while next(github._ids) < max(taken, default=0):
                pass
        env = {name: github.env[name] for name in ("GITHUB_API_URL", "GITHUB_REPOSITORY")}
        env["STAND_IN_SITE"] = github.site_url
        subprocess.run([*act, *(f"--env={name}={env[name]}" for name in env)], check=False)
    results = github.releases, github.tags, github.published(), github.writes(), github.branches
    saved.write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    _serve_and_run(sys.argv[1:])
