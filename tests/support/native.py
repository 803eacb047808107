"""Small wheels of real libraries, and their way through repair and stamping."""

import base64
import csv
import hashlib
import io
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from elftools.elf.elffile import ELFFile

from pipeline.build.inside.repair.rules import RepairRules
from pipeline.build.inside.repair.wheel import repair_wheel
from pipeline.build.inside.results import RepairReport
from pipeline.build.repair import repair_rules, stamp_wheel, vendored_records
from pipeline.cache import cached_folder
from pipeline.plan.jobs import make_plan
from pipeline.plan.release_date import ReleaseDate
from pipeline.recipe.load import load_recipe
from pipeline.supply.packages import pip_install, run_uv
from pipeline.supply.supply import Supply

QUIET = SimpleNamespace(step=lambda text: None, warn=lambda text: None)
RELEASE_DATE = ReleaseDate("20261225")
EPOCH = 1_700_000_000


def job_for(flavor="linux-cpu", **keys):
    """The one job of a recipe with these keys; `cuda_libs` stands for `cuda-libs`."""
    keys = {name.replace("_", "-"): value for name, value in keys.items()}
    with tempfile.TemporaryDirectory() as folder:
        recipe = Path(folder, "recipe.yml")
        recipe.write_text(json.dumps({"source": ".", "flavors": {flavor: keys}}))
        (job,) = make_plan(load_recipe(recipe)).jobs
    return job


def library(path, code, *flags, compiler=("g++", "-x", "c")):
    """Compile a shared library that is named after its file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [*compiler, "-", "-x", "none", "-shared", "-fPIC", f"-Wl,-soname,{path.name}"]
    subprocess.run([*command, "-o", path, *flags], input=code.encode(), check=True)
    return path


def make_wheel(folder, files, platform="linux_x86_64", metadata="", version="1.0"):
    """A wheel as a backend leaves it when it takes a ctypes project for pure Python."""
    info = f"pkg-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: pkg\nVersion: {version}\n{metadata}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    wheel = folder / f"pkg-{version}-py3-none-{platform}.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            if isinstance(content, Path):
                archive.write(content, name)
            else:
                archive.writestr(name, content)
    return wheel


def patchelf_folder():
    return (
        cached_folder("test-tool", "patchelf", lambda site: pip_install(site, "patchelf>=0.19"))
        / "bin"
    )


def repaired(wheel, job=None, supply=Supply(), env=None):  # noqa: B008
    """The finished wheel and what was vendored, with JSON between the steps as in a build."""
    job = job or job_for()
    rules = RepairRules(**_through_json(repair_rules(job, supply)))
    path = {"PATH": f"{patchelf_folder()}{os.pathsep}{os.environ['PATH']}"}
    work = Path(tempfile.mkdtemp(dir=wheel.parent))
    with mock.patch.dict(os.environ, path | (env or {})):
        report = repair_wheel(wheel, work / "carrier", rules, work)
    report = RepairReport.from_json(_through_json(report))
    (carrier,) = (work / "carrier").iterdir()
    return stamp_wheel(carrier, report, job, RELEASE_DATE, supply, work, EPOCH), vendored_records(
        report
    )


def _through_json(message):
    return json.loads(json.dumps(asdict(message)))


def member(wheel, suffix):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(suffix))
        return archive.read(name)


def dynamic(wheel, suffix, kind):
    """The values of a member's `needed`, `runpath`, `rpath` or `soname` tags."""
    section = ELFFile(io.BytesIO(member(wheel, suffix))).get_section_by_name(".dynamic")
    return [getattr(tag, kind) for tag in section.iter_tags(f"DT_{kind.upper()}")]


def requires(wheel):
    lines = member(wheel, "/METADATA").decode().splitlines()
    return [line.removeprefix("Requires-Dist: ") for line in lines if line.startswith("Requires-D")]


def assert_recorded(wheel):
    """RECORD lists every member, with its true hash and size."""
    rows = list(csv.reader(member(wheel, "/RECORD").decode().splitlines()))
    with zipfile.ZipFile(wheel) as archive:
        assert [row[0] for row in rows] == archive.namelist()
        for name, digest, size in rows[:-1]:
            content = archive.read(name)
            true = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            assert (digest, size) == (f"sha256={true}", str(len(content)))


def install(wheel, folder, *flags):
    """The Python of a new environment that holds the wheel and what it requires."""
    run_uv("venv", "--python", sys.executable, folder)
    run_uv("pip", "install", "--python", folder / "bin/python", *flags, wheel)
    return folder / "bin/python"


def output(*command):
    """What a command prints with nothing of this process's environment."""
    done = subprocess.run(command, env={}, cwd="/", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
